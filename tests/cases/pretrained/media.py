"""Real photographs and speech, from the packages that scripts/setup installs.

The photographs are scikit-image's samples, both CC0: `chelsea`, a cat, by Stefan van der Walt, and `coffee`, by Rachel
Michetti. The speech is a LibriVox reading of Jane Austen's Sense and Sensibility, from CMU Sphinx's test data.
"""

import wave
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from tests.harness.tensors import Array

SPEECH = Path("/usr/share/pocketsphinx/test/data/librivox/sense_and_sensibility_01_austen_64kb-0890.wav")
SAMPLE_RATE = 16000


def photograph(name: str) -> Path:
    return Path(str(distribution("scikit-image").locate_file(f"skimage/data/{name}.png")))


def speech() -> Array:
    with wave.open(str(SPEECH)) as sound:
        if (sound.getnchannels(), sound.getsampwidth(), sound.getframerate()) != (1, 2, SAMPLE_RATE):
            raise ValueError(f"{SPEECH} is not 16-bit mono at {SAMPLE_RATE} Hz")
        return np.frombuffer(sound.readframes(sound.getnframes()), "<i2").astype(np.float32) / 32768
