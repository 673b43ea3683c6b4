"""Files and batches as each provider's SDK knows them: thin layers over jobs."""

from modelgate.api.faces import anthropic, gemini_batches, gemini_files, openai_batches, openai_files

routers = (openai_files.router, openai_batches.router, anthropic.router, gemini_files.router, gemini_batches.router)
