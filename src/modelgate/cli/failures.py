"""Why a command stops. Each argument is one line for standard error."""

from typing import Any

Json = dict[str, Any]


class Failure(Exception):
    pass


class Refused(Failure):
    """The gateway said no, and changed nothing."""

    def __init__(self, status: int, body: Json) -> None:
        self.status = status
        self.code: str = body["error"]
        self.problems: list[Json] = body.get("problems") or []
        if self.problems:
            heading = f"The gateway refused these lines (up to 100 are listed; {self.code}):"
            super().__init__(heading, *map(_describe, self.problems))
        else:
            super().__init__(f"{body['message']} ({self.code})")


def _describe(problem: Json) -> str:
    place = [f"line {problem['line']}"]
    if problem["custom_id"] is not None:
        place.append(f"id {problem['custom_id']!r}")
    if problem["field"]:
        place.append(f"field {problem['field']}")
    return f"  {', '.join(place)}: {problem['message']} ({problem['error']})"
