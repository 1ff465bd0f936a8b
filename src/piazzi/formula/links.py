"""Links between a mean and a linear predictor: "identity", "log" and "logit"."""

from __future__ import annotations

from piazzi.formula.graph import ONE, Node, apply


def mean_of(right: Node, link: str) -> Node:
    """The mean, given the linear predictor."""
    return right if link == "identity" else apply("logistic" if link == "logit" else "exp", right)


def link_of(mean: Node, link: str) -> Node:
    """The linear predictor, given the mean."""
    return mean if link == "identity" else apply("log", mean / (1 - mean) if link == "logit" else mean)


def linear_predictor(mean: Node, link: str) -> Node | None:
    """u, if the mean is written as the inverse link of u."""
    if mean.op == ("logistic" if link == "logit" else "exp"):
        return mean.args[0]
    if link == "logit" and mean.op in ("div", "divz") and mean.args[1].op == "add" and ONE in mean.args[1].args:
        top, (first, second) = mean.args[0], mean.args[1].args
        odds = second if first is ONE else first
        if odds.op == "exp" and top in (ONE, odds):
            return -odds.args[0] if top is ONE else odds.args[0]
    return None


def complement(mean: Node) -> Node:
    """1 - μ, in a form that keeps its digits near μ = 1 where the graph shows one."""
    if (logit := linear_predictor(mean, "logit")) is not None:
        return apply("logistic", -logit)
    return mean.args[1] if mean.op == "sub" and mean.args[0] is ONE else 1 - mean
