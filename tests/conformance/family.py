"""A family of operations, whose cases make one file."""

from collections.abc import Callable, Iterator
from typing import Any

from draws import expect_gradients, rng, weighted
from oracle import FUNCTIONS, Case, Tensor

Draw = tuple[list[Tensor], dict[str, Any]]
"""An operation's inputs and parameters."""
Drawer = Callable[[Case], Draw]
Writer = Callable[[Case], None]


class Family:
    def __init__(self) -> None:
        self.writers: list[tuple[str, Writer]] = []

    def operation(
        self, oracle: Callable[..., Any], derivatives: int = 2, draws: int = 4
    ) -> Callable[[Drawer], Drawer]:
        """Adds the operation that the decorated function is named after.

        That function takes a case, and gives random inputs and parameters. `oracle` takes the
        same and gives PyTorch's result. `draws` cases check the value and the gradient, and half
        as many the second derivative, as far as the operation has `derivatives`.
        """

        def add(draw: Drawer) -> Drawer:
            op = draw.__name__
            assert op not in FUNCTIONS, f"{op} is defined already"
            FUNCTIONS[op] = oracle
            for i in range(draws):
                self.writers.append((f"{op}/{i}", checker(draw, min(derivatives, 1))))
            for i in range((draws + 1) // 2 if derivatives > 1 else 0):
                self.writers.append((f"{op}/second_order/{i}", checker(draw, 2)))
            return draw

        return add

    def edge(self, write: Writer) -> Writer:
        """Adds a case whose steps the decorated function writes."""
        self.writers.append((write.__name__, write))
        return write

    def cases(self, family: str, seed: str) -> Iterator[Case]:
        for name, write in self.writers:
            case = Case(f"{family}/{name}")
            # A seed for each case, so that a new operation leaves the others' cases as they are.
            rng.seed(case.name + seed)
            write(case)
            yield case


def checker(draw: Drawer, order: int) -> Writer:
    def write(case: Case) -> None:
        inputs, params = draw(case)
        out = case.run(draw.__name__, *inputs, **params)
        case.expect(out)
        if order > 0:
            tensors = [x for x in [*inputs, *params.values()] if isinstance(x, Tensor)]
            leaves = [x for x in tensors if x.base.flat.requires_grad]
            loss = weighted(case, case.run("square", out) if order == 2 else out)
            expect_gradients(case, loss, leaves, second_order=order == 2)

    return write
