import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny

import ringwood
from ringwood import InputError
from ringwood.data.messages import BadRecord
from ringwood.rollout.answering import Answering
from ringwood.rollout.maths import symbolic
from ringwood.rollout.maths.gold import gold_answers
from ringwood.rollout.maths.grading import grade

ENDLESS = r"\boxed{9^{9^{9^{9}}}}"
MATRIX = r"\begin{pmatrix} 1 \\ -4 \end{pmatrix}"
VERL = {"style": "rule", "ground_truth": "17"}

# A gold, what is right in a box, and what is wrong.
BOXED = [
    ("(2, -5)", ["(2,-5)", r"\left(2, -\frac{10}{2}\right)"], ["-5", "(-5, 2)"]),
    ("(3, 7]", ["(3, 7]", "(3.0, 7]"], ["7", "[3, 7]"]),
    ("[1, 2]", ["[1,2]"], ["1", "2"]),
    ("4 - 3i", ["4 - 3i", "-3i + 4"], ["4", "3", "4 + 3i"]),
    ("7k", ["7k", r"k \cdot 7"], ["7"]),
    (r"\frac{1}{2} mv^2", ["0.5mv^2"], ["0.5"]),
    ("3 + ab + cd", ["ab + cd + 3"], ["3"]),
    ("x = 1 or x = 2", ["x = 1 or x = 2"], ["2"]),
    (r"3\pi \text{ cm}", [r"3\pi"], ["3"]),
    ("4ab", ["4ba"], ["4"]),
    ("4", ["4.0", "x = 4", r"4 \text{ cm}^2", "4 apples", "(B) 4"], ["4t", "4 million", "-4", ""]),
    ("y = 4x - 1", ["y = 4x - 1", "y = -1 + 4x"], ["1", "y = 4x"]),
    ("x + 9", ["9 + x"], ["9"]),
    ("2, 5, 8", ["2, 5, 8", "8, 2, 5"], ["8", "2, 5"]),
    (r"\{1, 2\}", [r"\{2, 1\}"], ["2"]),
    (r"2\sqrt{7}", [r"\sqrt{28}", "2√7"], ["2", "7"]),
    ("2*sqrt(7)", [r"\sqrt{28}"], ["2"]),
    ("x**2 + 2*pi", [r"2\pi + x^2"], ["2"]),
    (MATRIX, [MATRIX, MATRIX.replace("-4", "-4.0")], ["-4"]),
    ("Sum 600 and 400.\n#### 1,000", ["1000", "1{,}000", r"\$1,000.00", "10^3"], ["1", "0", "400"]),
    (r"Since $x = 3$, we get $\boxed{\dfrac{1}{2}}$. Check: 4.", ["0.5", "1/2"], ["3", "4"]),
    ("She has 3 bags of 6. So she has 18 apples in all.", ["18"], ["3", "6"]),
    ("The answer is 42.", ["42"], ["4"]),
    (18.0, ["18"], ["18.01", "180"]),
    (1e-07, ["0.0000001", "10^{-7}", "1e-7"], ["0", "0.0000002"]),
    (float(np.float32(1234.56)), ["1234.56"], ["1234.57"]),
    (10**20 + 1, [str(10**20 + 1)], [str(10**20)]),
    (0, ["0", "0.0"], ["1"]),
    ("12.5%", [r"12.5\%", "12.5", "0.125", r"\frac{1}{8}"], [r"0.125\%", "125"]),
    ("$18", ["18", r"\$18"], ["8"]),
    ("5 square feet", ["5", r"5\text{ ft}^2"], ["6"]),
    (r"90^\circ", ["90", "90°"], ["9"]),
    ("1 1/2", ["1.5", r"\frac32"], ["11/2", "1/2"]),
    ("B", ["B", "(B)", r"\text{(B)}", "b", "B) 12"], ["C", "A, B", "12"]),
    (r"\textbf{(C)}\ 12", ["C", "12"], ["B", "13"]),
    (r"\text{Tuesday}", ["tuesday", r"\text{Tuesday}"], ["Monday"]),
    ("listen", [r"\text{Listen}"], ["silent"]),
    ("北京", ["北京"], ["京北"]),
    (True, ["true"], ["false"]),
    ("3 hours and 20 minutes", [r"3 \text{ hours and } 20 \text{ minutes}"], ["20", "3"]),
    (["1/2", "one half"], ["0.5", "One half"], ["1"]),
    ('["7", "seven"]', ["7", "seven"], ["8"]),
    ("6.6e-34", [r"6.6 \times 10^{-34}", r"\frac{66}{10^{35}}"], [r"1 \times 10^{-10}", "10^{-30}", "0"]),
    (
        r"1.6\times10^{-19}",
        ["1.6e-19", r"16 \cdot 10^{-20}"],
        [r"3.2\times10^{-19}", r"q = 3.2\times10^{-19}"],
    ),
    (r"\frac{1}{1000000}", ["0.000001"], ["0.0000012"]),
    (r"(1, 2\times10^{-20})", [r"(1, 20\times10^{-21})"], [r"(1, 3\times10^{-20})"]),
    (r"\frac13", ["0.333333"], ["0.33"]),
    ("6.02e23", [r"6.02 \times 10^{23}"], [r"6.03 \times 10^{23}"]),
    ("3:45", ["03:45", "3:45 pm"], ["1:15", "3.45", r"\frac{1}{15}"]),
    ("10:30", ["10:30"], ["1:3"]),
    (r"4:30 \text{ p.m.}", ["4:30 PM", "4:30"], ["4:30 am"]),
    ("9:16", [r"\frac{9}{16}"], ["16:9"]),
    ("3:4", ["6:8", "0.75"], ["4:3"]),
    ("1011_2", ["1011_{2}", "1011"], ["1011_3", "1010_2"]),
    ("9 (apples)", ["9"], ["8"]),
    ("9 (x + 1)", ["9x + 9"], ["9"]),
    ("1 000", ["1000", "1,000"], ["1", "0"]),
    ("1.5 million", ["1500000", r"\$1.5 \text{ million dollars}"], ["1.5", "1.5 billion"]),
    ("Answer: 3 + 4 = 7. Twice that is 14.", ["14"], ["7"]),
    (VERL, ["17"], ["18"]),
    (json.dumps(VERL), ["17"], ["18"]),
    (str(VERL), ["17"], ["18"]),
]


def verdict(answer, gold):
    return grade(answer, gold_answers({"answer": gold}, None))


@pytest.mark.parametrize(("gold", "right", "wrong"), BOXED, ids=[ascii(row[0])[:30] for row in BOXED])
def test_a_gold_is_read_whole(gold, right, wrong):
    found = {answer: verdict(rf"So we get $\boxed{{{answer}}}$.", gold) for answer in right + wrong}
    assert found == dict.fromkeys(right, True) | dict.fromkeys(wrong, False)


@pytest.mark.parametrize(
    ("answer", "gold", "is_right"),
    [
        ("3 and 4 make 7.\n#### 1,200\nThat took 2 steps.", "5 + 5 = 10\n#### 1200", True),
        ("#### 18 (that is the total)\nIt took 2 steps.", "18", True),
        ("#### Step 1\nIt is 18.", "#### 18", True),
        ("#### Solution\n18", "18", True),
        ("#### Solution\nIt is $x + 9$.", "x + 9", True),
        ("#### 1. Add\n\\boxed{18}", "18", True),
        (r"So $\boxed{\frac{1}{2}}$, not 3", "0.5", True),
        ("It is 0.25", r"\frac{1}{4}", True),
        ("36 + 2 = 38", 38, True),
        ("Tom has 38 marbles now.", 38, True),
        ("18, or rather 19", 18, False),
        (r"\boxed{18} or \boxed{19}", 19, False),
        (r"\boxed{18}. No, I slipped: \boxed{19}", 19, True),
        (r"It is 19, so \boxed{\frac{19}{", 19, False),
        ("The answer is not 18.", 18, False),
        ("Answer: B, or C", "B", False),
        ("no idea", "18", False),
        ("", "18", False),
        ("(2, -5)", "(2,-5)", True),
        ("The answer is (2, -5).", "(2,-5)", True),
        ("The answer is **B**.", "B", True),
        ("**Answer:** Tuesday", "tuesday", True),
        ("<final>18</final>", 18, True),
        ("<answer>x + 9</answer>", 9, False),
        ("<answer>\n9\n</answer> 10", 9, True),
        (r"<think>\boxed{18}</think>It is 19.", 18, False),
        (r"\boxed{18}</think>It is 19.", 19, True),
        (r"<think>Perhaps \boxed{18}", 18, False),
        ("<|channel|>analysis<|message|>#### 3<|end|><|channel|>final<|message|>4", 4, True),
    ],
)
def test_the_final_answer_is_found(answer, gold, is_right):
    assert verdict(answer, gold) is is_right


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("Final Answer:\n\\[\n18\n\\]", "18", "1"),
        ("The answer is:\n$$\n18\n$$\nIt took 2 steps.", "18", "2"),
        ("Answer: 16-3-4 = 9. Then 9*2 = 18. So she makes 18 dollars.", "18", "9"),
        ("**Answer:** 9 eggs are left.\nShe sells them for 18 dollars.", "18", "9"),
        ("Answer: 18\nShe had 16-3-4 = 9 eggs.", "18", "9"),
        ("Answer: 9*2 = 18. Check: 18/2 = 9.", "18", "9"),
        ("Final answer: 9*2 = 18. She sold 9.", "18", "9"),
        ("The answer is **18** dollars, from 9 eggs.", "18", "9"),
        ("The answer is 17, which is less than 18.", "17", "18"),
        ("The answer is not 18. The answer is 19.", "19", "18"),
        ("Answer: Let us see. She has 9 eggs. So she makes 18 dollars.", "18", "9"),
        ("Answer: add 3 and 4.\nThis gives 7.", "7", "4"),
        ("Answer: 18 dollars per day\nShe sold 9.", "18", "9"),
        ("The answer is 18. As 18/2 = 9, the answer is correct.", "18", "9"),
        ("<answer>5!</answer>", "120", "5"),
        ("**Answer:**18", "18", "1"),
        ("The answer is 18!", "18", "1"),
        ("With 4 cases, we get $C$.", "C", "A"),
        ("<SOLUTION>18</SOLUTION>", "18", "1"),
        ("<THINK>#### 9</THINK><ANSWER>18</ANSWER> 9", "18", "9"),
        ("The correct option is B.", "B", "A"),
        ("The answer is option B.", "B", "A"),
        ("Answer: B, because A is 3. So is C, 3.", "B", "A"),
        ("答案是18。共9个。", "18", "9"),
        ("She leaves at 1:15 pm.", "1:15", "3:45"),
        ("It costs 1.5 million dollars in all.", "1500000", "1.5"),
        (r"The charge is $3.2 \times 10^{-19}$ here.", "3.2e-19", "1.6e-19"),
    ],
)
def test_an_answer_matches_only_what_it_concludes(answer, right, wrong):
    assert (verdict(answer, right), verdict(answer, wrong)) == (True, False)


@pytest.mark.parametrize(
    "gold",
    [None, "", " ? ", [], {}, float("nan"), r"\frac{1}{", r"\boxed{}", "Add them. It is 3 or 4, I think."],
)
def test_what_is_no_gold_is_refused(gold):
    with pytest.raises(BadRecord, match="`answer`"):
        gold_answers({"answer": gold}, None)


@pytest.mark.parametrize(
    ("record", "column"),
    [
        ({"reward_model": VERL}, None),
        ({"reward_model": VERL}, "reward_model"),
        ({"reward_model": VERL}, "reward_model.ground_truth"),
        ({"info": json.dumps({"a": {"b": 17}}), "answer": 3}, "info.a.b"),
        ({"info.b": 17}, "info.b"),
        ({"Answer ": 17}, None),
        ({"solution": "Hence $x=17$. We check this in equation 2.", "final_answer": "17"}, None),
        ({"answer": " ", "solution": "#### 17"}, None),
    ],
)
def test_the_column_is_found(record, column):
    assert [gold.plain for gold in gold_answers(record, column)] == ["17"]


def rollout(config, monkeypatch, answers, records, rewards=({"function": "math"},), **changes):
    texts = iter(answers)
    monkeypatch.setattr(Answering, "text", lambda *_: next(texts))
    data = {"train": records} | changes.pop("data", {})
    return tiny.rollout(config, rewards=list(rewards), data=data, **changes)[1]


@pytest.mark.parametrize("column", [None, "reward_model"])
def test_verls_layout_is_scored(config, monkeypatch, column):
    records = [{"prompt": [{"role": "user", "content": "a"}], "reward_model": VERL}] * 2
    rewards = [{"function": "math", "column": column}]
    assert rollout(config, monkeypatch, [r"\boxed{17}", "18"], records, rewards).scores == [1, 0]


def test_reasoning_that_the_prompt_opened_must_end(config, monkeypatch):
    records = [{"prompt": "a cat <think>\n", "answer": 17}] * 2
    model = {"chat_template": "verbatim"}
    assert rollout(config, monkeypatch, ["17", "</think>17"], records, model=model).scores == [0, 1]


def test_every_gold_is_read_before_training(config, monkeypatch, capsys):
    records = [each | {"answer": None if index == 2 else "4"} for index, each in enumerate(tiny.prompts(4))]
    with pytest.raises(InputError, match=r"\(math\).* 1 record:\ndata\.test, record 3: `answer` is null"):
        tiny.trainer(
            config("grpo", data={"train": records[:2], "test": records}, rewards=[{"function": "math"}])
        )
    episodes = rollout(config, monkeypatch, "4544", records, data={"bad_records": "skip"})
    assert [sample["reward"] for sample in episodes.samples] == [1, 0, None, 1]
    assert "record 3" in capsys.readouterr().err


def test_a_struct_without_a_usual_name_is_refused_with_a_column_that_works(config, zoo):
    records = [{"prompt": "a", "info": {"gold": 3}}]
    with pytest.raises(InputError, match=r"`column` to one of `info\.gold`"):
        ringwood.evaluate(zoo(), records, ["rewards.0.function=math", "rewards.0.column=info"])


def test_a_comparison_that_times_out_leaves_the_answer_without_a_score(config, monkeypatch):
    monkeypatch.setattr(symbolic, "SECONDS", 1)
    rewards = [{"function": "math"}, {"function": "regex", "pattern": "boxed"}]
    episodes = rollout(
        config, monkeypatch, [ENDLESS, r"\boxed{3}"], [{"prompt": "a", "answer": 2}] * 2, rewards
    )
    assert [sample["reward"] for sample in episodes.samples] == [None, 1]
    assert episodes.metrics["reward/math/timed_out"] == 0.5


def test_comparisons_work_and_time_out_off_the_main_thread(monkeypatch):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(verdict, r"\boxed{\sqrt{4}}", 2).result() is True
        monkeypatch.setattr(symbolic, "SECONDS", 1)
        assert pool.submit(verdict, ENDLESS, 2).result() is None
