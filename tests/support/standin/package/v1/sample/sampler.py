import math

MARK = "stock"


def sample(ranked, request, chance):
    """One of the (token, logprob) pairs, which come the likeliest first."""
    temperature = request.get("temperature", 1)
    if temperature == 0:
        return ranked[0]
    if request.get("top_k", 0) > 0:
        ranked = apply_top_k(ranked, request["top_k"])
    weights = [math.exp(logprob / temperature) for _, logprob in ranked]
    weights = apply_top_p(weights, request.get("top_p", 1))
    return chance.choices(ranked[: len(weights)], weights)[0]


def apply_top_k(ranked, top_k):
    return ranked[:top_k]


def apply_top_p(weights, top_p):
    left = top_p * sum(weights)
    for index, weight in enumerate(weights):
        left -= weight
        if left <= 0:
            return weights[: index + 1]
    return weights
