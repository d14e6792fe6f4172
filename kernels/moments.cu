// Local moments, as a fused gather that stores neither A nor the rows' products.
//
// A warp owns one PANEL × PANEL block of one query's matrix, on or below the diagonal, and keeps it
// in registers while the neighbours pass. Up to 22 linear features need a single block.
#include "local.cuh"

constexpr int MOMENT_THREADS = 128;

template <bool DIAGONAL, class Real>
DEVICE void sum_block(const LocalFit& fit, const Real* linear, i64 query, int down, int across,
                      double* matrices) {
    constexpr int UNROLL = DIAGONAL ? 4 : 2;
    Panel<Real> rows(fit, linear, query, down, OuterSum::row()),
        columns(fit, linear, query, across, OuterSum::row());
    OuterSum sums[PANEL_PARTS][PANEL_PARTS];
    int width = fit.width();

    // Calls visit(i, j, sum) for this lane's cells on or below the diagonal.
    auto for_cells = [&](auto visit) {
#pragma unroll
        for (int a = 0; a < PANEL_PARTS; ++a)
#pragma unroll
            for (int b = 0; b < (DIAGONAL ? a + 1 : PANEL_PARTS); ++b)
#pragma unroll
                for (int cell = 0; cell < 2; ++cell) {
                    int i = rows.element(a),
                        j = across * PANEL + b * OUTER_SIDE + OuterSum::column(cell);
                    if (a < PARTS && i < width && j <= i) visit(i, j, sums[a][b].cells[cell]);
                }
    };

    // Adds four weighted products, of the vectors whose parts left(a) and right(b) give.
    auto add_products = [&](double weight, auto left, auto right) {
#pragma unroll
        for (int a = 0; a < PANEL_PARTS; ++a)
#pragma unroll
            for (int b = 0; b < (DIAGONAL ? a + 1 : PANEL_PARTS); ++b)
                if (a < PARTS) sums[a][b].add(weight * left(a), DIAGONAL ? left(b) : right(b));
    };

    auto add_members = [&](int own_row, double share, int used) {
        double own_weight = fit.weights ? share * __ldg(fit.weights + own_row) : share;
#pragma unroll 1
        for (int first = 0; first < used; first += UNROLL * OUTER_TERMS) {
            typename Panel<Real>::Loaded of_rows[UNROLL], of_columns[UNROLL];
#pragma unroll
            for (int k = 0; k < UNROLL; ++k) {
                int row =
                    __shfl_sync(ALL_LANES, own_row, first + k * OUTER_TERMS + OuterSum::term());
                of_rows[k] = rows.load(fit, row);
                if (!DIAGONAL) of_columns[k] = columns.load(fit, row);
            }
#pragma unroll
            for (int k = 0; k < UNROLL; ++k) {
                double weight =
                    __shfl_sync(ALL_LANES, own_weight, first + k * OUTER_TERMS + OuterSum::term());
                add_products(
                    weight, [&](int a) { return rows.value(fit, of_rows[k], a); },
                    [&](int b) { return columns.value(fit, of_columns[k], b); });
            }
        }
    };

    for (int tree = lane(); tree - lane() < fit.neighbourhoods.found_width; tree += WARP) {
        Leaf leaf(fit.neighbourhoods, fit.summaries.index, query, tree);
        for_members(fit.neighbourhoods, leaf, add_members);
        for (u32 rest = __ballot_sync(ALL_LANES, leaf.summary >= 0); rest; rest &= rest - 1) {
            int summary = __shfl_sync(ALL_LANES, leaf.summary, __ffs(rest) - 1);
            add_products(
                OuterSum::term() == 0 ? __ldg(fit.summaries.masses + summary) : 0.0,
                [&](int a) { return fit.summary_mean(query, summary, rows.element(a)); },
                [&](int b) { return fit.summary_mean(query, summary, columns.element(b)); });
            for_cells([&](int i, int j, double& sum) { sum += fit.scatter(summary, i, j); });
        }
    }
    double* matrix = matrices + query * width * width;
    for_cells(
        [&](int i, int j, double& sum) { matrix[i * width + j] = matrix[j * width + i] = sum; });
}

extern "C" __global__ void __launch_bounds__(MOMENT_THREADS)
    sum_diagonal_moments(LocalFit fit, int panels, double* matrices) {
    i64 query = MANY_PANELS ? warp_in_grid() / panels : warp_in_grid();
    int panel = MANY_PANELS ? warp_in_grid() % panels : 0;
    if (query >= fit.queries) return;
    if (!DOUBLES) sum_block<true>(fit, fit.singles, query, panel, panel, matrices);
    else sum_block<true>(fit, fit.doubles, query, panel, panel, matrices);
}

// A query has `pairs` blocks below the diagonal.
extern "C" __global__ void __launch_bounds__(MOMENT_THREADS)
    sum_lower_moments(LocalFit fit, int pairs, double* matrices) {
    if (!MANY_PANELS) return;
    i64 query = warp_in_grid() / pairs;
    int down = 1, across = warp_in_grid() % pairs;
    while (across >= down) across -= down++;
    if (query >= fit.queries) return;
    if (!DOUBLES) sum_block<false>(fit, fit.singles, query, down, across, matrices);
    else sum_block<false>(fit, fit.doubles, query, down, across, matrices);
}
