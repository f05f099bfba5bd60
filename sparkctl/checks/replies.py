"""The parts of vLLM's answers that the checks read."""

from pydantic import BaseModel, ConfigDict, Field


class Reply(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class ModelCard(Reply):
    id: str
    root: str | None = None
    max_model_len: int | None = None


class Models(Reply):
    data: list[ModelCard] = Field(min_length=1)


class Tokens(Reply):
    tokens: list[int] = Field(min_length=1)


class PromptDetails(Reply):
    cached_tokens: int | None = None


class Usage(Reply):
    prompt_tokens: int = 0
    completion_tokens: int | None = None
    prompt_tokens_details: PromptDetails | None = None


class Counted(Reply):
    """Any answer or event that may have a token count."""

    usage: Usage | None = None


class Logprobs(Reply):
    token_logprobs: list[float]
    top_logprobs: list[dict[str, float]]


class Score(Reply):
    logprob: float


class Message(Reply):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class Choice(Reply):
    text: str = ""
    message: Message | None = None
    finish_reason: str | None = None
    logprobs: Logprobs | None = None
    prompt_logprobs: list[dict[int, Score] | None] | None = None
    token_ids: list[int] | None = None
    prompt_token_ids: list[int] | None = None

    @property
    def said(self) -> str:
        """A completion's text, or a chat's thinking and answer."""
        if self.message is None:
            return self.text
        thinking = self.message.reasoning or self.message.reasoning_content or ""
        return thinking + (self.message.content or "")


class Completion(Counted):
    choices: list[Choice] = Field(min_length=1)


class Embedding(Reply):
    embedding: list[float] = Field(min_length=1)


class Embeddings(Reply):
    data: list[Embedding] = Field(min_length=1)
