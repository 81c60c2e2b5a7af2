import msgspec
import pytest

from headway.web.api.recoveries import Approval, InboxRequest
from headway.web.bodies import plain_cause


@pytest.mark.parametrize(
    ("body", "kind", "cause"),
    [
        ('{"message": 5}', Approval, "`message` must be text"),
        ('{"mesage": ""}', Approval, "the body has the unknown field `mesage`"),
        ("[]", Approval, "the body must be a JSON object"),
        ('{"runs": []}', InboxRequest, "the body lacks the field `via`"),
        ('{"via": "post", "runs": []}', InboxRequest, "`via` cannot be 'post'"),
        ('{"via": "hook", "runs": [], "only_look": 1}', InboxRequest, "`only_look` must be true or false"),
        ('{"via": "hook", "runs": [["op", ""]]}', InboxRequest, "`runs[0][1]` must be text of length >= 1"),
    ],
)
def test_an_invalid_body_is_explained_by_field_and_cause(body, kind, cause):
    with pytest.raises(msgspec.ValidationError) as error:
        msgspec.json.decode(body, type=kind)
    assert plain_cause(str(error.value)) == cause
