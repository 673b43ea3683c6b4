"""One request with a system prompt, an image, a tool loop and a schema, as each dialect writes it."""

from tests.dialects.helpers import CHAT, GEMINI, MESSAGES

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOL = {"name": "weather", "description": "Today's"}
CALLS = {"a": "Oslo", "b": "Rome"}

SAME_REQUEST = {
    CHAT: {
        "messages": [
            {"role": "system", "content": "Be brief"},
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Where?"},
                    {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
                ],
            },
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [
                    {
                        "id": key,
                        "type": "function",
                        "function": {"name": "weather", "arguments": f'{{"city":"{city}"}}'},
                    }
                    for key, city in CALLS.items()
                ],
            },
            {"role": "tool", "tool_call_id": "a", "content": "Rain"},
            {"role": "tool", "tool_call_id": "b", "content": '{"sun":true}'},
        ],
        "max_completion_tokens": 50,
        "temperature": 0.5,
        "stop": ["END"],
        "tools": [{"type": "function", "function": {**TOOL, "parameters": CITY}}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "response_format": {"type": "json_schema", "json_schema": {"name": "response", "schema": CITY, "strict": True}},
    },
    MESSAGES: {
        "system": "Be brief",
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Where?"},
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "tool_use", "id": key, "name": "weather", "input": {"city": city}}
                    for key, city in CALLS.items()
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "a", "content": "Rain"},
                    {"type": "tool_result", "tool_use_id": "b", "content": '{"sun":true}'},
                ],
            },
        ],
        "max_tokens": 50,
        "temperature": 0.5,
        "stop_sequences": ["END"],
        "tools": [{**TOOL, "input_schema": CITY}],
        "tool_choice": {"type": "tool", "name": "weather"},
        "output_config": {"format": {"type": "json_schema", "schema": CITY}},
    },
    GEMINI: {
        "systemInstruction": {"parts": [{"text": "Be brief"}]},
        "contents": [
            {"role": "user", "parts": [{"text": "Where?"}, {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}]},
            {
                "role": "model",
                "parts": [
                    {
                        "functionCall": {"id": "a", "name": "weather", "args": {"city": "Oslo"}},
                        "thoughtSignature": "skip_thought_signature_validator",
                    },
                    {"functionCall": {"id": "b", "name": "weather", "args": {"city": "Rome"}}},
                ],
            },
            {
                "role": "user",
                "parts": [
                    {"functionResponse": {"id": "a", "name": "weather", "response": {"output": "Rain"}}},
                    {"functionResponse": {"id": "b", "name": "weather", "response": {"sun": True}}},
                ],
            },
        ],
        "generationConfig": {
            "maxOutputTokens": 50,
            "temperature": 0.5,
            "stopSequences": ["END"],
            "responseMimeType": "application/json",
            "responseJsonSchema": CITY,
        },
        "tools": [{"functionDeclarations": [{**TOOL, "parametersJsonSchema": CITY}]}],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["weather"]}},
    },
}
