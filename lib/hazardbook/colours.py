"""One colour for each outcome and verdict across the book, from Okabe and Ito's palette."""

__all__ = ["OUTCOME", "SERIES"]

BLUE, ORANGE, VERMILION, PURPLE = "#0072B2", "#E69F00", "#D55E00", "#CC79A7"
GREEN, SKY, GREY, INK = "#009E73", "#56B4E9", "#999999", "#222222"

OUTCOME = {
    "ok": BLUE,
    "wrong": ORANGE,
    "stalled": VERMILION,
    "fault": PURPLE,
    "skipped": GREY,
    "missing": GREY,
}
VERDICT = {
    "confirmed": BLUE,
    "refuted": VERMILION,
    "not observed": ORANGE,
    "untested": GREY,
    "measured": INK,
}
# For lines that stand for a variant. None of these is an outcome's colour.
SERIES = (INK, SKY, GREEN, "#882255", "#999933", "#332288")
