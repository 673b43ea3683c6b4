"""Makes a provider's reason fit for a tenant, who must learn nothing of the operator's account."""

import re
from collections.abc import Iterable

MAX_MESSAGE_CHARACTERS = 500
# Room for the removals to shrink a message, without a long one costing much to search.
MAX_SEARCHED_CHARACTERS = 8 * MAX_MESSAGE_CHARACTERS
REMOVED = "[removed]"

PRIVATE = re.compile(
    r"""
    (?<![A-Za-z0-9]) (?:
        (?: sk- | AIza | AQ\. | ya29\. | whsec_ | Bearer[ ] ) [\w*.+/=-]* [\w*=]     # keys, also partly starred out
      | (?: files | batches | projects | organizations | operations ) / [\w-]+
      | project (?: _number | _id )? [:= '"]+ \d{4,}
      | (?: org | proj | file | msgbatch | wrkspc | workerreq | req ) - (?!based|like|level|wide|specific) [\w-]+
        # After an underscore, a digit, a capital or a long run tells an id from a word like file_data or batch_size.
      | (?: org | proj | file | batch | msgbatch | wrkspc | workerreq | req | key ) _
        (?= [\w-]{0,40}[0-9A-Z] | (?:req_)? [a-z]{14} ) [\w-]+
      | [0-9a-fA-F]{8} (?: -[0-9a-fA-F]{4} ){3} -[0-9a-fA-F]{12}
      | [0-9a-f]{32,}
    )
    """,
    re.VERBOSE,
)


def clean_message(message: str, secrets: Iterable[str]) -> str:
    """Removes `secrets`, and anything shaped like a key or like the id of an account, file, batch or request."""
    text = " ".join(message[:MAX_SEARCHED_CHARACTERS].split())
    if not text.isprintable():
        text = "".join(filter(str.isprintable, text))
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, REMOVED)
    text = PRIVATE.sub(REMOVED, text)
    return text if len(text) <= MAX_MESSAGE_CHARACTERS else text[: MAX_MESSAGE_CHARACTERS - 1] + "…"
