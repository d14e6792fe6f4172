// Labels from the node's equation, as `Backend.grow` defines them.
//
// The moments of v = (1, columns, target), seen from the node's first row, are summed into a Gram
// matrix. Centring it gives the system [instrument, regressors | target | identity], whose last
// part is there only if directions are wanted. Elimination then leaves the node's `forms`.
#include "outer.cuh"
#include "stats.cuh"

template <bool EXACT>
DEVICE bool solves_equation(const Training& training, int rows) {
    return LABELS == INFLUENCES && (!EXACT || SMALL_NODES_SOLVE) &&
           rows >= training.equation.min_rows;
}

DEVICE int gram_side(const NodeEquation& equation) { return equation.columns_width + 2; }

DEVICE const float* columns_of(const NodeEquation& equation, u32 entry) {
    return table_row(equation.columns, row_of(entry), equation.columns_stride);
}

// Element j of (1, columns, target) for one row.
DEVICE double element_of(const Training& training, u32 entry, int j) {
    int width = training.equation.columns_width;
    float column = __ldg(columns_of(training.equation, entry) + min(max(j - 1, 0), width - 1));
    double target = target_of(training, entry);
    return j == 0 ? 1.0 : j <= width ? column : target;
}

// The Gram matrix of some rows of a node. A warp owns one square of its lower triangle. Where there
// are warps to spare, teams of them share out the rows, and each writes a matrix of its own.
// Returns the number of teams.
DEVICE int sum_grams(const Training& training, const Rows& all, const Rows& rows, double* grams) {
    constexpr int UNROLL = 4, STEP = UNROLL * OUTER_TERMS;
    int side = gram_side(training.equation), across_all = ceil_div(side, OUTER_SIDE);
    int squares = across_all * (across_all + 1) / 2, warps = blockDim.x / WARP;
    int teams = max(1, warps / squares);
    int enough = max(THINNED_ROWS, THINNED_ROWS_PER_COLUMN * training.equation.columns_width);
    int stride = min(training.equation.max_stride, max(1, all.count / enough));
    int count = ceil_div(rows.count, stride);
    for (int task = threadIdx.x / WARP; task < teams * squares; task += warps) {
        int team = task / squares, down = 0, across = task - team * squares;
        while (across > down) across -= ++down;
        int i = down * OUTER_SIDE + OuterSum::row(), j = across * OUTER_SIDE + OuterSum::row();
        double origin_i = i ? element_of(training, all.entries[0], i) : 0.0;
        double origin_j = j ? element_of(training, all.entries[0], j) : 0.0;
        OuterSum sum;
        for (int first = team * STEP; first < count; first += teams * STEP) {
            double left[UNROLL], right[UNROLL];
#pragma unroll
            for (int k = 0; k < UNROLL; ++k) {
                // Past the end stands the first row, with no weight.
                int sample = first + k * OUTER_TERMS + OuterSum::term();
                u32 entry = rows.entries[sample < count ? sample * stride : 0];
                double mass = mass_of(training, entry);
                left[k] =
                    (element_of(training, entry, i) - origin_i) * (sample < count ? mass : 0.0);
                right[k] = element_of(training, entry, j) - origin_j;
            }
#pragma unroll
            for (int k = 0; k < UNROLL; ++k) sum.add(left[k], right[k]);
        }
        double* gram = grams + team * side * side;
#pragma unroll
        for (int cell = 0; cell < 2; ++cell) {
            int column = across * OUTER_SIDE + OuterSum::column(cell);
            if (i < side && column <= i)
                gram[i * side + column] = gram[column * side + i] = sum.cells[cell];
        }
    }
    return teams;
}

// A node's system, in memory that all threads of its block share.
struct System {
    const NodeEquation& equation;
    double *gram, *cells;

    DEVICE int count() const { return equation.instruments_width; }
    DEVICE int width() const { return (BALANCED ? 2 : 1) * count() + 1; }
    DEVICE double& at(int i, int j) const { return cells[i * width() + j]; }
    DEVICE int instrument(int i) const { return 1 + __ldg(equation.instruments + i); }
    DEVICE double moment(int i, int j) const { return gram[i * gram_side(equation) + j]; }

    // 0 takes a regressor that does not vary, or is not instrumented, out of the system.
    DEVICE double inverse_pivot(int i) const {
        int z = instrument(i);
        bool solvable =
            at(i, i) * at(i, i) > SINGULAR * SINGULAR * moment(z, z) * moment(1 + i, 1 + i);
        return solvable ? 1 / at(i, i) : 0.0;
    }

    // Adds `parts` consecutive Gram matrices to the first, in order, and centres that.
    DEVICE void set_up(int parts, int rows) const {
        int side = gram_side(equation);
        __syncthreads();
        for (int cell = threadIdx.x; cell < side * side; cell += blockDim.x) {
            double sum = 0;
#pragma unroll 1
            for (int part = 0; part < parts; ++part) sum += gram[i64(part) * side * side + cell];
            gram[cell] = sum;
        }
        __syncthreads();
        TableThread thread(min(width(), WARP));
        for (int i = thread.first; i < count(); i += thread.step) {
            int z = instrument(i);
            double mean = moment(0, z) / moment(0, 0);
#pragma unroll 1
            for (int j = thread.slot; j < width(); j += WARP) {
                int x = j < count() ? 1 + j : side - 1;
                double cell =
                    j <= count() ? moment(z, x) - moment(0, x) * mean : j == count() + 1 + i;
                bool penalised = j == i && i >= equation.reported;
                at(i, j) = penalised ? cell * (1 + NODE_RIDGE + 0.5 * count() / rows) : cell;
            }
        }
        __syncthreads();
    }

    // Clears a pivot's column from the rows `first`, `first + step` and so on. A lane has a column,
    // and reads several rows before it writes any, so that their loads overlap.
    DEVICE void sweep(int pivot, int first, int step) const {
        constexpr int UNROLL = 4;
        double inverse = inverse_pivot(pivot);
        for (int j = pivot + 1 + lane(); j < width(); j += WARP) {
            double factor = at(pivot, j) * inverse;
            for (int top = first; top < count(); top += UNROLL * step) {
                double swept[UNROLL];
#pragma unroll
                for (int k = 0; k < UNROLL; ++k) {
                    int i = top + k * step < count() ? top + k * step : pivot;
                    swept[k] = fma(-factor, at(i, pivot), at(i, j));
                }
#pragma unroll
                for (int k = 0; k < UNROLL; ++k) {
                    int i = top + k * step;
                    if (i < count() && i != pivot) at(i, j) = swept[k];
                }
            }
        }
    }

    // Gauss-Jordan elimination, which leaves each row times its pivot. A system that one warp spans
    // is left to the first, so that the others neither repeat its divisions nor wait at each pivot.
    DEVICE void eliminate() const {
        bool shared_out = width() > WARP;
        int warp = threadIdx.x / WARP, warps = shared_out ? blockDim.x / WARP : 1;
        for (int pivot = 0; warp < warps && pivot < count(); ++pivot) {
            sweep(pivot, warp, warps);
            if (shared_out) __syncthreads();
            else __syncwarp();
        }
        __syncthreads();
    }

    DEVICE double direction(int channel, int j) const {
        return at(channel, count() + 1 + j) * inverse_pivot(channel);
    }
};

// Solves a node's equation from the Gram matrices of its parts, and writes its forms.
DEVICE void solve_equation(const Training& training, const NodeStats& stats, const Rows& rows,
                           double* grams, int parts, double* cells) {
    const NodeEquation& equation = training.equation;
    System system = {equation, grams, cells};
    system.set_up(parts, rows.count);
    system.eliminate();

    int count = system.count();
    for (int j = threadIdx.x; j <= equation.columns_width; j += blockDim.x) {
        stats.means(equation)[j] = element_of(training, rows.entries[0], 1 + j) +
                                   system.moment(0, 1 + j) / system.moment(0, 0);
        if (j < count)
            stats.coefficients(equation)[j] = system.at(j, count) * system.inverse_pivot(j);
    }
    if (!BALANCED || threadIdx.x >= WARP) return;
    double squares = 0;
    for (int cell = lane(); cell < equation.reported * count; cell += WARP) {
        double entry = system.direction(cell / count, cell % count);
        squares += entry * entry;
    }
    squares = group_sum<WARP>(squares);
    double scale = squares > 0 ? 1 / sqrt(squares) : 0.0;
    for (int cell = lane(); cell < equation.reported * count; cell += WARP)
        stats.directions(equation)[cell] = system.direction(cell / count, cell % count) * scale;
}

// The same for a node that one block holds. Its scratch has the system, then the Gram matrices.
template <bool EXACT>
DEVICE void solve_in_block(const Training& training, const NodeStats& stats, const Rows& rows,
                           u8* scratch) {
    if (!solves_equation<EXACT>(training, rows.count)) return;
    System system = {training.equation, nullptr, reinterpret_cast<double*>(scratch)};
    double* grams = system.cells + system.count() * system.width();
    solve_equation(training, stats, rows, grams, sum_grams(training, rows, rows, grams),
                   system.cells);
    __syncthreads();
}

// LANES lanes own a row.
template <int LANES>
DEVICE void write_labels(const Growth& growth, const NodeStats& stats, int tree, const Rows& rows) {
    const NodeEquation& equation = growth.training.equation;
    const double* means = stats.means(equation);
    int count = equation.instruments_width;
    for (int i = threadIdx.x / LANES; i - lane() / LANES < rows.count; i += blockDim.x / LANES) {
        u32 entry = rows.entries[min(i, rows.count - 1)];
        const float* columns = columns_of(equation, entry);
        auto centred = [&](int j) { return __ldg(columns + j) - means[j]; };
        bool writes = i < rows.count && lane() % LANES == 0;

        double outcome = target_of(growth.training, entry) - means[equation.columns_width], fit = 0;
        for (int j = lane() % LANES; j < count; j += LANES)
            fit = fma(stats.coefficients(equation)[j], centred(j), fit);
        double residual = outcome - group_sum<LANES>(fit);
        if (!BALANCED && writes) rows.labels[i] = residual;

        for (int channel = 0; BALANCED && channel < equation.reported; ++channel) {
            const double* direction = stats.directions(equation) + channel * count;
            double lever = 0;
            for (int j = lane() % LANES; j < count; j += LANES)
                lever = fma(direction[j], centred(__ldg(equation.instruments + j)), lever);
            double label = with_mark(residual * group_sum<LANES>(lever),
                                     centred(__ldg(equation.instruments + channel)) > 0);
            if (writes)
                (channel ? labels_of_row(growth, tree, entry)[channel] : rows.labels[i]) = label;
        }
    }
}

// Labels some rows of a node, whose equation is solved, and adds them to its statistics.
template <bool EXACT>
DEVICE void measure(const Growth& growth, const NodeStats& stats, const Node& node,
                    const Rows& rows) {
    if (solves_equation<EXACT>(growth.training, node.rows)) {
        if (FEW_COLUMNS) write_labels<1>(growth, stats, node.tree, rows);
        else write_labels<4>(growth, stats, node.tree, rows);
        __syncthreads();
    }
    measure_labels(growth, stats, node.tree, rows);
    measure_columns<EXACT ? 4 : 8>(growth, stats, node.tree, rows);
}
