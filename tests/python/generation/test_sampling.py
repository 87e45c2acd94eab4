"""The options of a request, against transformers' own processors and its `generate`."""

import copy
from collections import Counter

import lowbeam
import pytest
import torch
import transformers as hf
from support import assert_same

PROMPT = [40, 41, 90, 41, 7]


def by_transformers(model, prompt=PROMPT, **options):
    return model.generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist()


@pytest.mark.parametrize(
    "options",
    [
        {},  # transformers keeps the 50 likeliest
        {"temperature": 0.4, "top_k": 0},
        {"top_k": 5},
        {"top_p": 0.3, "top_k": None},
        {"top_p": 0.0},
        {"min_p": 0.3, "top_k": 0},
        {"temperature": 2.0, "top_k": 20, "top_p": 0.7, "min_p": 0.6, "repetition_penalty": 1.5},
    ],
    ids=str,
)
def test_tokens_are_drawn_from_transformers_distribution(options, generator, chat_model):
    draws, theirs = 3000, options | ({"top_k": 0} if options.get("top_k", 1) is None else {})
    output = chat_model.generate(
        torch.tensor([PROMPT]),
        do_sample=True,
        max_new_tokens=1,
        output_scores=True,
        return_dict_in_generate=True,
        **theirs,
    )
    expected = output.scores[0][0].softmax(-1) * draws
    counts = Counter(
        generator.generate(PROMPT, do_sample=True, max_new_tokens=1, seed=seed, **options).tokens[0]
        for seed in range(draws)
    )
    found = torch.tensor([counts[token] for token in range(len(expected))])
    assert not found[expected == 0].any()
    assert ((found - expected).abs() <= 4.5 * expected.sqrt() + 2).all()


def test_greedy_options_give_transformers_tokens(generator, chat_model):
    plain = by_transformers(chat_model, max_new_tokens=30)
    for options in [
        {"max_new_tokens": 30, "repetition_penalty": 1.4},
        {"max_new_tokens": 30, "eos_token_id": [plain[4], 250]},
        {"max_new_tokens": 30, "eos_token_id": plain[0], "min_new_tokens": 6},
        {"max_length": 20, "eos_token_id": plain[0], "min_length": 9, "suppress_tokens": plain[1:3]},
    ]:
        assert generator.generate(PROMPT, **options).tokens == by_transformers(chat_model, **options), options
    assert generator.generate(PROMPT, max_new_tokens=30, do_sample=True, temperature=0).tokens == plain
    assert generator.generate(PROMPT, eos_token_id=plain[0]).finish_reason == "stop"
    assert generator.generate([[]], max_new_tokens=5)[0].tokens == chat_model.generate(max_new_tokens=5)[0, 1:].tolist()


def test_a_request_ends_with_the_context(generator):
    for options in {}, {"max_new_tokens": 10**9}:
        result = generator.generate(PROMPT, **options)
        assert (len(result.tokens), result.finish_reason) == (128 - 5, "length")
    assert generator.generate(PROMPT, max_new_tokens=0) == lowbeam.Generation([], "", "length", 5)


def test_a_seed_repeats_the_draws(generator):
    first, again, other, *unseeded = (
        generator.generate(PROMPT, do_sample=True, max_new_tokens=30, seed=seed).text for seed in (1, 1, 2, None, None)
    )
    assert first == again != other
    assert unseeded[0] != unseeded[1]


def test_logprobs_are_the_models_own(generator, chat_model):
    result = generator.generate(PROMPT, max_new_tokens=6, do_sample=True, temperature=3.0, seed=0, logprobs=3)
    rows = chat_model(torch.tensor([PROMPT + result.tokens])).logits[0, 4:-1].log_softmax(-1)
    assert_same(torch.tensor(result.logprobs), rows[range(6), result.tokens])
    assert [list(likeliest) for likeliest in result.top_logprobs] == rows.topk(3).indices.tolist()
    assert_same(torch.tensor([list(likeliest.values()) for likeliest in result.top_logprobs]), rows.topk(3).values)


def test_prompt_lookup_saves_steps_and_changes_nothing(generator):
    def with_steps(**options):
        before = generator.usage()["steps"]
        result = generator.generate(
            PROMPT, max_new_tokens=100, logprobs=0, suppress_tokens=list(range(2, 259)), **options
        )
        return result, generator.usage()["steps"] - before

    (plain, steps), (guessed, fewer) = with_steps(), with_steps(prompt_lookup_num_tokens=8)
    assert guessed == plain
    assert fewer < 0.8 * steps


def test_the_generation_config_gives_the_defaults(chat_model, tokenizer):
    chat_model = copy.deepcopy(chat_model)
    chat_model.generation_config = hf.GenerationConfig(
        max_new_tokens=7, repetition_penalty=1.6, num_beams=3, stop_strings=["never"]
    )
    generator = lowbeam.compile_generator(chat_model, tokenizer)
    with pytest.raises(lowbeam.Error, match="generation_config has num_beams=3, which lowbeam does not support"):
        generator.generate(PROMPT)
    assert generator.generate(PROMPT, num_beams=1).tokens == by_transformers(
        chat_model, num_beams=1, tokenizer=tokenizer
    )


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (PROMPT, {"top_p": 1.5}, "top_p must be a number from 0 to 1, not 1.5"),
        (PROMPT, {"temperature": float("nan"), "do_sample": True}, "temperature must be a number"),
        (PROMPT, {"max_new_tokens": -1}, "max_new_tokens must be an integer of at least 0, not -1"),
        (PROMPT, {"do_sample": "yes"}, 'do_sample must be true or false, not "yes"'),
        (PROMPT, {"max_tokens": 3}, "did you mean 'max_new_tokens'"),
        (PROMPT, {"num_beams": 2}, "num_beams must be 1"),
        (PROMPT, {"stop_strings": [""]}, "none of them empty"),
        (PROMPT, {"max_length": 5}, "the prompt has 5 tokens, but max_length is 5"),
        (PROMPT, {"suppress_tokens": list(range(259))}, "no token is left to choose"),
        ([PROMPT, [1] * 128], {}, r"prompts\[1\]: the prompt has 128 tokens, but the model's context holds 128"),
        ([1, 259], {}, "token 1 of the prompt is 259, but the model's ids run from 0 to 258"),
        ([1, 2.5], {}, "a prompt is a string, a list of token ids or a list of messages"),
        (None, {}, "a prompt is a string"),
        ("\ud83d", {}, "not valid Unicode"),
        ([{"content": "Hi"}], {}, "a message is a dict such as"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], {}, "content must be text"),
    ],
)
def test_a_bad_request_is_refused_and_leaves_nothing_behind(prompt, options, message, generator):
    with pytest.raises(lowbeam.Error, match=message):
        generator.generate(prompt, **options)
    assert (generator.usage()["unfinished_requests"], generator.usage()["cache_in_use"]) == (0, 0)
