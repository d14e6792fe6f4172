// The models that RESIDUALS and EFFECTS fit in a node before they label its rows.
#include "outer.cuh"
#include "survey.cuh"

DEVICE bool fits_ridge(const Training& training, int rows) {
    return LABELS == RESIDUALS && rows >= max(40, 4 * training.linear_width);
}

// Element j of (1, linear features, target) for one row.
DEVICE double regressor(const Training& training, u32 entry, int j) {
    int q = training.linear_width;
    float feature =
        q ? __ldg(table_row(training.linear, row_of(entry), q) + min(max(j - 1, 0), q - 1)) : 0.0f;
    double target = target_of(training, entry, 0);
    return j == 0 ? 1.0 : j <= q ? feature : target;
}

// The weighted Gram matrix of some rows of a node, seen from the node's first row. A warp owns a
// square of it. A large node takes every fourth row: what that leaves of the trend gains a split
// less than noise does.
DEVICE void sum_gram(const Training& training, const Rows& all, const Rows& rows, double* gram) {
    constexpr int UNROLL = 4;
    int side = training.linear_width + 2, squares = ceil_div(side, OUTER_SIDE);
    int spacing = min(4, max(1, all.count / max(256, 12 * training.linear_width)));
    int count = ceil_div(rows.count, spacing);
    for (int square = threadIdx.x / WARP; square < squares * (squares + 1) / 2;
         square += blockDim.x / WARP) {
        int down = 0, across = square;
        while (across > down) across -= ++down;
        int i = down * OUTER_SIDE + OuterSum::row(), j = across * OUTER_SIDE + OuterSum::row();
        double origin_i = i ? regressor(training, all.entries[0], i) : 0.0;
        double origin_j = j ? regressor(training, all.entries[0], j) : 0.0;
        OuterSum sum;
        for (int first = 0; first < count; first += UNROLL * OUTER_TERMS) {
            double left[UNROLL], right[UNROLL];
#pragma unroll
            for (int k = 0; k < UNROLL; ++k) {
                // Past the end stands the first row, with no weight.
                int sample = first + k * OUTER_TERMS + OuterSum::term();
                u32 entry = rows.entries[sample < count ? sample * spacing : 0];
                double mass = mass_of(training, entry);
                left[k] =
                    (regressor(training, entry, i) - origin_i) * (sample < count ? mass : 0.0);
                right[k] = regressor(training, entry, j) - origin_j;
            }
#pragma unroll
            for (int k = 0; k < UNROLL; ++k) sum.add(left[k], right[k]);
        }
#pragma unroll
        for (int cell = 0; cell < 2; ++cell) {
            int column = across * OUTER_SIDE + OuterSum::column(cell);
            if (i < side && column <= i)
                gram[i * side + column] = gram[column * side + i] = sum.cells[cell];
        }
    }
}

// Gauss-Jordan elimination. Its first step centres the matrix, and the penalty goes on after that.
DEVICE void solve_ridge(const Training& training, const Survey& survey, int rows, double* gram) {
    int q = training.linear_width, side = q + 2;
    __syncthreads();
    Seat seat(min(side, WARP));
    for (int pivot = 0; pivot <= q; ++pivot) {
        double inverse = 1 / gram[pivot * side + pivot];
        for (int j = pivot + 1 + seat.slot; j < side; j += WARP) {
            double factor = gram[pivot * side + j] * inverse;
            for (int i = 1 + seat.first; i <= q; i += seat.step) {
                if (i == pivot) continue;
                double raw = gram[i * side + j], swept = fma(-factor, gram[i * side + pivot], raw);
                // The last two terms outweigh rounding, and give a constant feature the slope 0.
                if (pivot == 0 && i == j)
                    swept = swept * (1.003 + 0.5 * q / rows) + 1e-12 * raw + 1e-290;
                gram[i * side + j] = swept;
            }
        }
        __syncthreads();
    }
    for (int i = 1 + threadIdx.x; i <= q; i += blockDim.x)
        survey.slopes[i - 1] = gram[i * side + q + 1] / gram[i * side + i];
}

DEVICE void fit_effect(const Training& training, Findings& findings, const Rows& rows) {
    double first_y = target_of(training, rows.entries[0], 0),
           first_t = target_of(training, rows.entries[0], 1);
    double mass = 0, y = 0, t = 0, ty = 0, tt = 0;
#pragma unroll 2
    for (int i = threadIdx.x; i < rows.count; i += blockDim.x) {
        u32 entry = rows.entries[i];
        double w = mass_of(training, entry);
        double dy = target_of(training, entry, 0) - first_y,
               dt = target_of(training, entry, 1) - first_t;
        mass += w, y += w * dy, t += w * dt, ty += w * dt * dy, tt += w * dt * dt;
    }
    mass = block_sum(mass), y = block_sum(y), t = block_sum(t), ty = block_sum(ty),
    tt = block_sum(tt);
    if (threadIdx.x != 0) return;
    double mean_t = t / mass, spread = tt - t * mean_t;
    findings.mean_outcome = first_y + y / mass;
    findings.mean_treatment = first_t + mean_t;
    findings.effect = spread > 0 ? (ty - y * mean_t) / spread : 0.0;
}

// Fits the model of a whole node into its survey, for all threads of the block to read.
template <bool EXACT>
DEVICE void fit_model(const Growth& growth, const Survey& survey, const Rows& rows, u8* scratch) {
    if (LABELS == EFFECTS) {
        fit_effect(growth.training, *survey.findings, rows);
        __syncthreads();
    } else if (!EXACT && fits_ridge(growth.training, rows.count)) {
        sum_gram(growth.training, rows, rows, reinterpret_cast<double*>(scratch));
        solve_ridge(growth.training, survey, rows.count, reinterpret_cast<double*>(scratch));
        __syncthreads();
    }
}

// Four lanes own a row. There is no intercept, since labels are centred anyway.
DEVICE void write_residuals(const Training& training, const Survey& survey, const Rows& rows) {
    constexpr int LANES = 4;
    for (int i = threadIdx.x / LANES; i - lane() / LANES < rows.count; i += blockDim.x / LANES) {
        u32 entry = rows.entries[min(i, rows.count - 1)];
        const float* features = table_row(training.linear, row_of(entry), training.linear_width);
        double target = target_of(training, entry, 0), fitted = 0;
        for (int j = lane() % LANES; j < training.linear_width; j += LANES)
            fitted = fma(survey.slopes[j], double(__ldg(features + j)), fitted);
        fitted = group_sum<LANES>(fitted);
        if (i < rows.count && lane() % LANES == 0) rows.residuals[i] = target - fitted;
    }
}

// Adds some rows of a node, whose model is fitted, to its survey.
template <bool EXACT>
DEVICE void measure(const Growth& growth, const Survey& survey, const Node& node,
                    const Rows& rows) {
    if (!EXACT && fits_ridge(growth.training, node.rows)) {
        write_residuals(growth.training, survey, rows);
        __syncthreads();
    }
    measure_labels(growth, survey, rows);
    measure_columns<EXACT ? 4 : 8>(growth, survey, node.tree, rows);
}
