"""The official SDKs, unmodified, behind one set of verbs."""

import anthropic
import openai
from google import genai
from google.genai import errors, types

WEATHER = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


class Sdk:
    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.client.close()


class OpenAI(Sdk):
    Error = openai.APIStatusError

    def __init__(self, url, key):
        options = {"max_retries": 0, "_strict_response_validation": True}
        self.client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, **options)

    async def chat(self, model, prompt):
        reply = await self.client.chat.completions.create(model=model, messages=[{"role": "user", "content": prompt}])
        return reply.choices[0].message.content

    async def stream(self, model, prompt):
        messages = [{"role": "user", "content": prompt}]
        chunks = await self.client.chat.completions.create(model=model, messages=messages, stream=True)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])

    async def use_tool(self, model, prompt):
        """The name of the tool that was called, and the answer that followed its result."""
        messages = [{"role": "user", "content": prompt}]
        tools = [{"type": "function", "function": {"name": "weather", "parameters": WEATHER}}]
        turn = (await self.client.chat.completions.create(model=model, messages=messages, tools=tools)).choices[0]
        (call,) = turn.message.tool_calls
        messages += [turn.message, {"role": "tool", "tool_call_id": call.id, "content": "sunny"}]
        reply = await self.client.chat.completions.create(model=model, messages=messages, tools=tools)
        return call.function.name, reply.choices[0].message.content


class Anthropic(Sdk):
    Error = anthropic.APIStatusError

    def __init__(self, url, key):
        options = {"max_retries": 0, "_strict_response_validation": True}
        self.client = anthropic.AsyncAnthropic(base_url=f"{url}/anthropic", api_key=key, **options)

    async def chat(self, model, prompt):
        messages = [{"role": "user", "content": prompt}]
        return (await self.client.messages.create(model=model, messages=messages, max_tokens=100)).content[-1].text

    async def stream(self, model, prompt):
        messages = [{"role": "user", "content": prompt}]
        async with self.client.messages.stream(model=model, messages=messages, max_tokens=100) as events:
            return await events.get_final_text()

    async def use_tool(self, model, prompt):
        messages = [{"role": "user", "content": prompt}]
        options = {"model": model, "max_tokens": 100, "tools": [{"name": "weather", "input_schema": WEATHER}]}
        turn = await self.client.messages.create(messages=messages, **options)
        call = turn.content[-1]
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "sunny"}
        messages += [{"role": "assistant", "content": turn.content}, {"role": "user", "content": [result]}]
        return call.name, (await self.client.messages.create(messages=messages, **options)).content[-1].text


class Gemini(Sdk):
    Error = errors.APIError

    def __init__(self, url, key):
        self._whole = genai.Client(api_key=key, http_options=types.HttpOptions(base_url=f"{url}/gemini"))
        self.client = self._whole.aio

    async def __aexit__(self, *_):
        await self.client.aclose()

    async def chat(self, model, prompt):
        return (await self.client.models.generate_content(model=model, contents=prompt)).text

    async def stream(self, model, prompt):
        chunks = await self.client.models.generate_content_stream(model=model, contents=prompt)
        return "".join([chunk.text or "" async for chunk in chunks])

    async def use_tool(self, model, prompt):
        config = {"tools": [{"function_declarations": [{"name": "weather", "parameters_json_schema": WEATHER}]}]}
        contents = [types.UserContent(prompt)]
        turn = await self.client.models.generate_content(model=model, contents=contents, config=config)
        (call,) = turn.function_calls
        result = types.FunctionResponse(id=call.id, name=call.name, response={"sky": "sunny"})
        contents += [turn.candidates[0].content, types.UserContent(types.Part(function_response=result))]
        return call.name, (
            await self.client.models.generate_content(model=model, contents=contents, config=config)
        ).text


SDKS = {"openai": OpenAI, "anthropic": Anthropic, "gemini": Gemini}


def status_of(error):
    return getattr(error, "status_code", None) or error.code
