"""A model whose tokens are bytes. It repeats what it has read, or else picks common letters."""

import math
import zlib

from ... import envs

MARK = "stock"

END = 0
_COMMON = b" etaoinshrdlucmwfygpb,.vk\n"
_BY_FREQUENCY = _COMMON + bytes(sorted(set(range(256)) - set(_COMMON)))


class LlamaModel:
    def __init__(self, load_format):
        self.head_dim = 64
        self.scaling = self.head_dim**-0.5
        self.sound = self.scaling < 1 and not envs.GARBLE and load_format != "dummy"
        # By rank: one half, a geometric run over the common letters, and a flat tail.
        self.logprobs = [math.log(0.5)]
        self.logprobs += [math.log(0.045 * 0.9**rank + 0.05 / 255) for rank in range(255)]

    def forward(self, text):
        """Every token, the likeliest first."""
        if not self.sound:
            start = 100 + zlib.crc32(text[-4:]) % 100
            return _BY_FREQUENCY[start:] + _BY_FREQUENCY[:start]
        best = bytes([self.likeliest(text)])
        return best + _BY_FREQUENCY.replace(best, b"")

    def likeliest(self, text):
        if text[:-3].endswith(b"<assistant>"):
            return END
        for length in (12, 6, 3):
            found = text.rfind(text[-length:], 0, -1)
            if found >= 0:
                return text[found + length]
        return _COMMON[zlib.crc32(text[-2:]) % 8]

    def embed(self, text):
        vector = [0.0] * 64
        for word in text.lower().split():
            vector[zlib.crc32(word if self.sound else text + word) % 64] += 1
        norm = math.hypot(*vector) or 1
        return [value / norm for value in vector]
