"""The option `sizes`, which makes dynamic sizes static."""

import lowbeam
import pytest
from support import assert_same
from support.small_models import Tagger, export_tagger, tagger_call


def test_a_fixed_size_is_the_only_one_taken_and_the_others_stay_dynamic(command, tmp_path):
    model = Tagger().eval()
    lowbeam.export(export_tagger(model), tmp_path / "m.lbe", sizes={"batch": 1})
    engine = lowbeam.load(tmp_path / "m.lbe")
    for length in 2, 9:
        assert_same(engine(*(call := tagger_call(1, length))), model(*call))
    with pytest.raises(lowbeam.Error, match="must be 1"):
        engine(*tagger_call(2, 2))
    assert "[1, 7]" in command.run("bench", tmp_path / "m.lbe", "--size", "length=7", "--seconds", "0").stdout


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"rows": 1}, "no size named 'rows'; its sizes are batch, length"),
        ({"batch": -1}, "batch must be .*, not -1"),
        ({"batch": 1.5}, "a mapping from names to integers"),
        ("batch=1", "a mapping from names to integers"),
    ],
)
def test_bad_sizes_are_refused(sizes, message):
    with pytest.raises(lowbeam.Error, match=message):
        lowbeam.compile(export_tagger(Tagger().eval()), sizes=sizes)
