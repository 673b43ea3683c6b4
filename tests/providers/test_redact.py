import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelgate.providers.redact import clean_message


@pytest.mark.parametrize(
    "private",
    [
        "sk-proj-********************abcd",
        "sk-ant-api03-Ab_cd-12",
        "AIzaSyA1b2-C3_d4",
        "org-AbCdEf123",
        "proj_AbCdEf123",
        "projects/123456",
        "project_number:123456",
        "file-abcdef",
        "file_011CNha8iCJcU1wXNR6q4V8w",
        "files/batch-abcdef",
        "batch_68a1f0",
        "batch_req_68a1f0",
        "batches/abcdef",
        "msgbatch_01M9AFi6",
        "req_011CSHoEeqs5",
        "workerreq_sample001",
        "2c7b1f0e-93aa-4d0e-8b55-0f6f2d1c9a47",
        "our-own\x00-secret",
    ],
)
def test_keys_and_ids_are_removed(private):
    """T1"""
    assert clean_message(f"No access to {private}. Sorry.", ["", "our-own", "our-own-secret"]) == (
        "No access to [removed]. Sorry."
    )


@pytest.mark.parametrize(
    "reason",
    [
        "max_tokens is too large: 4512. This model supports at most 4096 completion tokens.",
        "Invalid 'input[0].file_data': give file_id or file_url to file_search (batch_expired).",
        "A task-based, file-based request for gpt-4o-mini-2024-07-18 is not valid: größe.",
    ],
)
def test_the_reason_itself_is_kept(reason):
    assert clean_message(reason, []) == reason


@settings(derandomize=True)
@given(st.text(st.characters()), st.sampled_from([1, 1000]))
def test_a_cleaned_message_is_one_short_printable_line(text, repeats):
    cleaned = clean_message(text * repeats, [])
    assert cleaned.isprintable()
    assert len(cleaned) <= 500
