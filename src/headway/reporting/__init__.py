"""Reports on a period: outcomes, cost, time spent waiting on a person, and the trends of tasks."""
