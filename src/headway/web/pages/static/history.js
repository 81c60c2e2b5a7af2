// Tell the server the reader's time zone, in which it divides days. The page's first refresh then uses it.

document.cookie = `headway_zone=${encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone)}; path=/history; max-age=31536000; samesite=lax`;
