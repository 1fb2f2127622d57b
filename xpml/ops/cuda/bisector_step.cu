// One block for each task, in one of three stages. PACK and ASSIGN take a range of a segment's rows,
// and MOVE takes the range of the tables that ASSIGN has made for a segment. A stage's unused
// arrays are null, and so may `weights` be.
const Int PACK = 0, ASSIGN = 1;

struct Task {
    Int begin, end, d;
    const double* shift;
    double scale;
};

// Adds term(i, column) for all i below `count` to each column's total, in a fixed order. Where the
// columns are few, several threads share one. It ends with a barrier.
template <typename Term>
__device__ void add_down_columns(double* totals, Int width, Int count, Term term) {
    __shared__ double partial[THREADS];
    const int together = width < THREADS ? width : THREADS;
    const int lanes = THREADS / together, lane = threadIdx.x / together;
    for (Int first = 0; first < width; first += together) {
        const Int column = first + threadIdx.x % together;
        double sum = 0;
        if (lane < lanes && column < width) {
            for (Int i = lane; i < count; i += lanes) sum += term(i, column);
        }
        partial[threadIdx.x] = sum;
        __syncthreads();
        if (lane == 0 && column < width) {
            for (int other = 1; other < lanes; other++) sum += partial[threadIdx.x + other * together];
            totals[column] += sum;
        }
        __syncthreads();
    }
}

// The shifted and scaled rows as columns, so that neighbouring threads read neighbouring entries.
__device__ void pack(Task task, Floats X, double limit, T* columns, Int n) {
    for (Int row = task.begin + threadIdx.x; row < task.end; row += THREADS) {
        for (Int j = 0; j < task.d; j++) {
            const double z = (X[row * task.d + j] - task.shift[j]) * task.scale;
            columns[j * n + row] = fmin(fmax(z, -limit), limit);
        }
    }
}

// Gives each row its side, and fills `change` with what that does to the two halves' sums.
__device__ void assign(
    Task task, Floats X, const double* weights, const T* columns, Int n, const double* centres,
    Int* sides, double* change
) {
    __shared__ T normal[THREADS];
    __shared__ int signs[2][THREADS];  // 1 for a row that joins the half, and -1 for one that leaves
    const Int d = task.d, width = d + 2;
    const auto normal_at = [&](Int j) { return (T)((centres[d + j] - centres[j]) * task.scale); };

    EACH_IN_BLOCK(i, 2 * width) change[i] = 0;
    Sums<1> mine = {};
    EACH_IN_BLOCK(j, d) {
        const double both = (centres[j] - task.shift[j]) + (centres[d + j] - task.shift[j]);
        mine.of[0] += normal_at(j) * (both * task.scale / 2);
    }
    const T offset = sum_across_block(mine).of[0];

    for (Int first = task.begin; first < task.end; first += THREADS) {
        const Int count = task.end - first < THREADS ? task.end - first : THREADS;
        const Int row = first + threadIdx.x;
        T height = 0;
        for (Int left = 0; left < d; left += THREADS) {
            const int depth = d - left < THREADS ? d - left : THREADS;
            EACH_IN_BLOCK(j, depth) normal[j] = normal_at(left + j);
            __syncthreads();
            if (row < task.end) {
                for (int j = 0; j < depth; j++) height += normal[j] * columns[(left + j) * n + row];
            }
            __syncthreads();
        }
        if (row < task.end) {
            const Int side = height > offset, before = sides[row];
            const bool counts = side != before && (!weights || weights[row] != 0);
            signs[side][threadIdx.x] = counts;
            signs[1 - side][threadIdx.x] = counts && before >= 0 ? -1 : 0;
            if (side != before) sides[row] = side;
        }
        __syncthreads();
        for (int side = 0; side < 2; side++) {
            add_down_columns(change + side * width, width, count, [&](Int i, Int j) -> double {
                const int sign = signs[side][i];
                if (sign == 0 || j > d) return sign;
                const double weight = weights ? sign * weights[first + i] : sign;
                return j < d ? weight * (X[(first + i) * d + j] - task.shift[j]) : weight;
            });
        }
    }
}

// Adds the changes to the sums, and moves the centres to the means.
__device__ void move_centres(Task task, const double* changes, double* sums, double* centres, double* statistics) {
    const Int d = task.d, width = d + 2;
    add_down_columns(sums, 2 * width, task.end - task.begin, [&](Int part, Int entry) {
        return changes[(task.begin + part) * 2 * width + entry];
    });
    Sums<2> mine = {};
    for (int side = 0; side < 2; side++) {
        const double weight = sums[side * width + d];
        if (weight <= 0) continue;
        EACH_IN_BLOCK(j, d) {
            const double mean = sums[side * width + j] / weight;
            const double step = (mean + task.shift[j] - centres[side * d + j]) * task.scale;
            centres[side * d + j] = mean + task.shift[j];
            mine.of[0] += step * step;
            mine.of[1] += weight * ((mean * task.scale) * (mean * task.scale));
        }
    }
    const Sums<2> all = sum_across_block(mine);
    if (threadIdx.x == 0) {
        statistics[0] = fmin(sums[d + 1], sums[width + d + 1]);
        statistics[1] = all.of[0];
        statistics[2] = all.of[1];
    }
}

extern "C" __global__ void bisector_step(
    Int stage, const Int* tasks, Int n_tasks, const void* rows, Int row_bytes, const double* weights,
    T* columns, const double* shifts, const double* scales, Int n, Int d, double limit,
    double* centres, double* changes, Int* sides, double* sums, double* statistics
) {
    const Floats X = {rows, row_bytes};
    const Int table = 2 * (d + 2);
    EACH_BLOCK(i, n_tasks) {
        const Int s = tasks[3 * i];
        const Task task = {tasks[3 * i + 1], tasks[3 * i + 2], d, shifts + s * d, scales[s]};
        if (stage == PACK) {
            pack(task, X, limit, columns, n);
        } else if (stage == ASSIGN) {
            assign(task, X, weights, columns, n, centres + s * 2 * d, sides, changes + i * table);
        } else {
            move_centres(task, changes, sums + s * table, centres + s * 2 * d, statistics + 3 * i);
        }
    }
}
