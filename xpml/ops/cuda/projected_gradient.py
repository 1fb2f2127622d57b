"""Twin of `projected_steps`, which ``svm/dual/projected_gradient.py`` defines."""

from xpml import ops
from xpml.backend import Array, DType, contiguous, namespace, to_numpy
from xpml.ops.cuda.launching import LARGEST_PROBLEM, empty, start, twin
from xpml.ops.projection import CHECK_INTERVAL, FIRST_CHECK, Minimiser
from xpml.ops.runtime.registry import PRIMITIVES, decline

MAX_SHARED_BATCH = 16  # problems; with more, a block for each keeps enough of a card reading
MAX_OWN_BYTES = 2**19  # of K; one block reads so many in the time of the two launches of a pause
MIN_UNCHECKED_PAUSES = 12  # between host syncs; a quarter of those so far, once that is more
PROGRESS_FIELDS = 5  # of `Progress`, in the kernel


@twin(PRIMITIVES["projected_steps"])
def projected_steps(
    dtype: DType, max_size: int, first_length: float, max_length: float, short_fraction: float
) -> Minimiser:
    """One block takes each problem to its goal.

    In a small batch that would leave a card idle. So a block pauses at a step that moves many
    entries, and many blocks share that product.
    """
    if max_size > LARGEST_PROBLEM:
        decline()
    lengths = float(first_length), float(max_length), float(short_fraction)
    batch_times = ops.batch_times.bind()

    def minimise(
        K: Array, low: Array, high: Array, x: Array, gradient: Array, goal: Array, max_steps: int
    ) -> tuple[Array, Array]:
        xp = namespace(K)
        batch, q, _ = K.shape
        assert q <= max_size  # the kernel checks no index
        x = xp.array(x, order="C")
        gradient = xp.array(gradient, order="C")
        problem = *map(contiguous, (K, low, high, goal)), x, gradient
        max_own_rows = q if batch > MAX_SHARED_BATCH else MAX_OWN_BYTES // (q * K.dtype.itemsize)
        sizes = batch, q, x.shape[0] // batch, max_own_rows
        schedule = int(max_steps), FIRST_CHECK, CHECK_INTERVAL

        def take_steps(*state: Array | None) -> None:
            start("projected_steps", K.dtype, batch, *problem, *state, *sizes, *schedule, *lengths)

        if max_own_rows >= q:
            take_steps(None, None, None, None)
            return x, gradient

        progress = empty(x, batch, PROGRESS_FIELDS)
        targets = empty(x, batch, q)
        moves = empty(x, batch, q)
        take_steps(progress, targets, moves, None)
        n_pauses = 0
        while n_pauses < max_steps:
            for _ in range(min(max(MIN_UNCHECKED_PAUSES, n_pauses // 4), max_steps - n_pauses)):
                take_steps(progress, targets, moves, batch_times(problem[0], moves))
                n_pauses += 1
            is_paused = to_numpy(progress)[:, 0]
            if not is_paused.any():
                break
        return x, gradient

    return minimise
