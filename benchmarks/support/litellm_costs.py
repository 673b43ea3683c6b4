"""Loaded by LiteLLM, from its folder: writes down what it priced a batch at. With no database it would tell nobody."""

from pathlib import Path

from litellm.integrations.custom_logger import CustomLogger


class CostNote(CustomLogger):
    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        if kwargs["call_type"] == "aretrieve_batch" and kwargs.get("response_cost"):
            with Path(__file__).with_name("costs").open("a") as file:
                print(kwargs["response_cost"], file=file)


note = CostNote()
