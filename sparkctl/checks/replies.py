"""Answers whose numbers the checks compute with, so that a NaN or a gap in one is an error."""

from pydantic import BaseModel, ConfigDict, Field


class Reply(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)


class ModelCard(Reply):
    id: str
    root: str | None = None
    max_model_len: int | None = None


class Models(Reply):
    data: list[ModelCard] = Field(min_length=1)


class Tokens(Reply):
    tokens: list[int] = Field(min_length=1)


class Logprobs(Reply):
    token_logprobs: list[float]
    top_logprobs: list[dict[str, float]]


class Score(Reply):
    logprob: float


class Choice(Reply):
    text: str = ""
    logprobs: Logprobs | None = None
    prompt_logprobs: list[dict[int, Score] | None] | None = None
    token_ids: list[int] | None = None
    prompt_token_ids: list[int] | None = None


class Completion(Reply):
    choices: list[Choice] = Field(min_length=1)


class Embedding(Reply):
    embedding: list[float] = Field(min_length=1)


class Embeddings(Reply):
    data: list[Embedding] = Field(min_length=1)
