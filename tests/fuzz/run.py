"""Runs fuzzers one after another, and fails if any finds something.

python tests/fuzz/run.py BUILD_FOLDER SECONDS NAME...

Each starts from its seeds and from what earlier runs have left in BUILD_FOLDER/corpus/NAME. The input behind a finding
is saved in BUILD_FOLDER/findings; give that file to BUILD_FOLDER/tests/fuzz/fuzz_NAME to see the fault again.
"""

import hashlib
import re
import resource
import subprocess
import sys
from pathlib import Path

from seeds import SEEDS

# With as many edges as the importer has, the entropic schedule of libFuzzer 14 would take four fifths of the time.
OPTIONS = ["-timeout=60", "-malloc_limit_mb=512", "-rss_limit_mb=2560", "-entropic=0"]
LONGEST_INPUTS = {"guard": 1024, "size": 1024, "safetensors": 4096}


def seeded_corpus(build, name):
    corpus = build / "corpus" / name
    if not corpus.exists():
        seeds = list(SEEDS[name]())
        corpus.mkdir(parents=True)
        for seed in seeds:
            content = seed.encode() if isinstance(seed, str) else seed
            (corpus / hashlib.sha1(content).hexdigest()).write_bytes(content)
    return corpus


def processor_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def finds_nothing(build, name, seconds):
    command = [build / f"tests/fuzz/fuzz_{name}", seeded_corpus(build, name), f"-max_total_time={seconds}", *OPTIONS]
    command.append(f"-max_len={LONGEST_INPUTS.get(name, 16384)}")
    log, before = build / f"findings/{name}.log", processor_seconds()
    log.parent.mkdir(exist_ok=True)
    with log.open("w") as output:
        done = subprocess.run([*command, f"-artifact_prefix={log.parent}/{name}-"], stderr=output, check=False)
    text = log.read_text(errors="replace")
    if done.returncode != 0:
        report = re.split(r"(?m)^#\d+\t.*\n", text)[-1]
        print(f"{name}: a finding, which {log} also holds\n{report}", flush=True)
        return False
    runs, edges = re.findall(r"#(\d+)\s+DONE\s+cov: (\d+)", text)[-1]
    used = processor_seconds() - before
    print(f"{name}: no finding in {runs} runs, {edges} edges covered, {used:.0f} s of processor time", flush=True)
    return True


if __name__ == "__main__":
    folder, duration, *names = sys.argv[1:]
    results = [finds_nothing(Path(folder), name, duration) for name in names]
    sys.exit(not all(results))
