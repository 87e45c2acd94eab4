"""The time from a loaded model to the first tokens of `optimize(model).generate`, with an empty and a full cache."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]


def start(name: str, text: str) -> None:
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    prompt = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")
    times = [time.perf_counter()]

    class Clock:
        def put(self, _: object) -> None:
            times.append(time.perf_counter())

        def end(self) -> None:
            pass

    import lowbeam

    lowbeam.optimize(model).generate(**prompt, max_new_tokens=2, do_sample=False, pad_token_id=0, streamer=Clock())
    print(f"first token after {times[2] - times[0]:.1f} s, second after {times[3] - times[0]:.1f} s", flush=True)


def main() -> None:
    if len(sys.argv) == 3:
        return start(*sys.argv[1:])
    for name in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            for turn, text in (
                ("First", "The keeper opened the door"),
                ("Second", "Once upon a time, far away from here"),
            ):
                print(f"{name}. {turn} process: ", end="", flush=True)
                subprocess.run(
                    [sys.executable, __file__, name, text], env=os.environ | {"LOWBEAM_CACHE": folder}, check=True
                )


if __name__ == "__main__":
    main()
