"""The many ways to write one final answer -> one way. This is all done on text, so it is quick."""

import re
from dataclasses import dataclass
from decimal import Decimal

LETTER = r"[^\W\d_]"
FUNCTION = r"(?:sqrt|sin|cos|tan|cot|sec|csc|log|ln|exp|pi)"
# Words after a number that change what it means.
NO_UNIT = rf"(?i:{FUNCTION}|hundred|thousand|[mb]illion|trillion|[ap]m|or|and|not|squared|cubed)\b"
# Other short runs of letters are products, as in `2 xy`.
SHORT_UNIT = r"[ckm]m|[km]g|m[lL]|mph|ft|in|yd|mi|lbs?|oz|hrs?|min|sq|day|men|cup|egg|per"
WORD_UNIT = rf"(?!{NO_UNIT})(?:{LETTER}{{4,}}|{SHORT_UNIT})"
POWER = r"(?:\^\{?[23]\}?|[²³])?"
UNIT = re.compile(
    rf"(?:(?<=[\d}}]) {WORD_UNIT}|(?<=\d)(?:{SHORT_UNIT}| [mgshLNJWVK]))"
    rf"(?:[ /](?:{WORD_UNIT}|[sh])){{0,2}}{POWER}$"
    rf"|(?<=\d) \((?:{WORD_UNIT})(?: {WORD_UNIT})*\)$"
    r"| ?(?:°|\^\{?\\circ\}?|\\degree) ?[CF]?$"
)
TEXT_UNIT = re.compile(
    rf"(?:(?<=[\d}}])|(?<=\\pi)) ?\\(?:text|mbox)\{{ ?+(?!{NO_UNIT}|[ap]\.m)[a-zA-Z /]+\}}{POWER}$"
)
NUMBER = re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d{1,3})?")
SPACED = re.compile(r"(?<![\w.,])[1-9]\d{0,2}(?: \d{3})+(?![\d/-])")
SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
SCALED = re.compile(rf"(?<![\w.,/])(\d+(?:,\d{{3}})*(?:\.\d+)?) ({'|'.join(SCALES)})\b", re.IGNORECASE)
SCIENTIFIC = re.compile(r"^(-?\d+(?:\.\d+)?) ?(?:\\times|\\cdot|\*) ?10\^(?:\{([-+]?\d{1,3})\}|(-?\d{1,3}))$")
# As arithmetic, the time 3:45 would equal 1:15, and 1011_2 would equal 1011_3.
NUMERAL = re.compile(
    r"(?<![\w:.])(\d{1,2}(?::[0-5]\d){1,2})(?!\d)(?: ?(?i:([ap])\.? ?m\b))?"
    r"|(?<![\w.])\(?(\d[\dA-F.]*)\)?_\{? ?(\d+)\}?"
)
STYLED = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf)|mbox) ?\{([^{}]*)\}")
SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r"\{,\}|,\\!|(?<=\d)\\,(?=\d{3})": ",",
        r"(?<!\\)\\[,;:! ]|\\q?quad|~|\s+": " ",
        r"\\?[$€£¥₹]|(?<!\\)\\[][()]|\\(?:left|right|displaystyle)(?![a-z])": "",
        r"^ *\*\*(.*)\*\*[. ]*$": r"\1",
        r"\*\*": "^",
        r"\\[dt]frac": r"\\frac",
        r" ?(?:\\?%|\bper ?cent\b)": r"\\%",
        r"\b(\d+) (\d+)/(\d+)": r"\1\\frac{\2}{\3}",
        r"√ ?(\d+|\w|\([^()]*\))": r"\\sqrt{\1}",
        r"π|(?<![a-z\\])pi\b": r"\\pi ",
        r"∞": r"\\infty ",
        r"\u2212": "-",
        r"\u00d7": r"\\times ",
        r" +": " ",
    }.items()
]


def in_digits(text: str) -> str:
    """`1 500 000` and `1.5 million` -> `1500000`."""
    text = SPACED.sub(lambda found: found[0].replace(" ", ""), text)
    return SCALED.sub(
        lambda found: f"{Decimal(found[1].replace(',', '')).scaleb(SCALES[found[2].lower()]):f}", text
    )


def numeral(text: str) -> tuple[str, str]:
    """A time and its half of the day, or digits and their base."""
    if not (found := NUMERAL.fullmatch(text)):
        return text.lstrip("0"), ""
    return (found[1] or found[3]).lstrip("0"), (found[2] or found[4] or "").lower()


@dataclass(frozen=True)
class Final:
    """A final answer, without its delimiters, currency or unit."""

    latex: str
    plain: str
    """The same without styles, such as `\\text`."""

    @classmethod
    def of(cls, text: str) -> Final:
        for pattern, replacement in SPELLINGS:
            text = pattern.sub(replacement, text)
        latex = text.strip().removesuffix(".").strip()
        latex = latex if len(STYLED.findall(latex)) > 1 else TEXT_UNIT.sub("", latex)
        plain = " ".join(STYLED.sub(r" \1", latex).split()).removesuffix(".")
        bare = SCIENTIFIC.sub(r"\1e\2\3", UNIT.sub("", in_digits(plain)))
        return cls(bare if bare != plain or NUMBER.fullmatch(bare) else latex, bare)

    @property
    def number(self) -> Decimal | None:
        """If it is a plain number or percentage."""
        digits = self.plain.removesuffix(r"\%")
        return Decimal(digits.replace(",", "")) if NUMBER.fullmatch(digits) else None

    @property
    def is_percentage(self) -> bool:
        return self.plain.endswith(r"\%")

    @property
    def is_words(self) -> bool:
        """As algebra, `listen` would equal `silent`."""
        return bool(
            re.fullmatch(rf"(?:{LETTER}|[ .,'-])+", self.plain)
            and re.search(
                rf"\b(?!{FUNCTION}\b){LETTER}{{3}}|^(?i:no)$|[A-Z]{{2}}|[\u3040-\u9fff]", self.plain
            )
        )

    @property
    def is_prose(self) -> bool:
        """It has words outside any `\\text`, so it is more than an expression."""
        outside = STYLED.sub("", self.latex)
        word = rf"(?:^| )(?!{FUNCTION}\b){LETTER}{{2,}}(?:[,.:;!?]|$| (?![-+*/=<>^]))"
        return bool(re.search(rf"{word}|[\u3040-\u9fff]", outside))

    @property
    def is_sentence(self) -> bool:
        return self.is_prose and bool(re.search(rf"(?<![\\\w]){LETTER}{{2,}} {LETTER}{{2}}", self.plain))

    @property
    def choice(self) -> tuple[str, str] | None:
        """Of `B`, `(B)` or `(B) 12`: the letter, and the option's own text."""
        found = re.fullmatch(r"\(?([A-J])(?:[).:](?: (.+))?)?|\(?([a-j])\)", self.plain)
        return (found[1] or found[3].upper(), found[2] or "") if found else None

    @property
    def spelling(self) -> str:
        """Equal for two answers that differ only in spaces, or words that differ only in case."""
        text = self.plain.casefold() if self.is_words else self.plain
        return re.sub(r"(?<!\d) | (?!\d)", "", text)
