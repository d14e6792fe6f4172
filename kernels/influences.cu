// Each tree's mean influence on a query's local fit.
//
// A warp owns 32 trees of one query, and eight lanes read one leaf at a time. They sum the leaf's
// gradient, weight × (residual · v) × v, so that each direction then costs one product per leaf.
#include "local.cuh"

constexpr int LEAF_LANES = OUTER_SIDE, LEAVES_ABREAST = WARP / LEAF_LANES;

struct Influences {
    const double* directions;  // (queries, count, q + 2)
    const double* residuals;   // (queries, q + 2)
    double* means;             // (queries, count, trees)
    int count;
};

// This lane's elements of a vector of coefficients.
struct Coefficients {
    double of[PANEL_PARTS];

    template <class Real>
    DEVICE Coefficients(const LocalFit& fit, const Panel<Real>& panel, const double* vector) {
#pragma unroll
        for (int part = 0; part < PANEL_PARTS; ++part)
            of[part] =
                panel.element(part) < fit.width() ? __ldg(vector + panel.element(part)) : 0.0;
    }

    template <class Real>
    DEVICE double dot(const LocalFit& fit, const Panel<Real>& panel,
                      const typename Panel<Real>::Loaded& row) const {
        double sum = 0;
#pragma unroll
        for (int part = 0; part < PANEL_PARTS; ++part)
            if (part < PARTS) sum = fma(of[part], panel.value(fit, row, part), sum);
        return sum;
    }
};

DEVICE double summary_gradient(const LocalFit& fit, i64 query, int summary, const double* residual,
                               int i) {
    double at_mean = 0, scattered = 0;
#pragma unroll 1
    for (int j = 0; j < fit.width(); ++j) {
        at_mean = fma(__ldg(residual + j), fit.summary_mean(query, summary, j), at_mean);
        scattered = fma(__ldg(residual + j), fit.scatter(summary, max(i, j), min(i, j)), scattered);
    }
    return __ldg(fit.summaries.masses + summary) * at_mean * fit.summary_mean(query, summary, i) +
           scattered;
}

// Adds the share of one panel of the gradients.
template <class Real>
DEVICE void add_panel(const LocalFit& fit, const Real* linear, const Influences& out, i64 query,
                      int first_tree, int index) {
    constexpr int UNROLL = 4;
    int trees = fit.neighbourhoods.found_width, member = lane() % LEAF_LANES,
        panels = ceil_div(fit.width(), PANEL);
    const double* residual = out.residuals + query * fit.width();
    Panel<Real> panel(fit, linear, query, index, member);
    Coefficients own_residual(fit, panel, residual);
    Leaf own_leaf(fit.neighbourhoods, fit.summaries.index, query, first_tree + lane());
    double own_share = own_leaf.share();

    for (int turn = 0; turn < min(WARP, trees - first_tree); turn += LEAVES_ABREAST) {
        int owner = turn + lane() / LEAF_LANES;
        const int* members =
            fit.neighbourhoods.leaves.members + __shfl_sync(ALL_LANES, own_leaf.begin, owner);
        u32 size = __shfl_sync(ALL_LANES, u32(own_leaf.size), owner), longest = warp_max(size);
        double gradient[PANEL_PARTS] = {};
#pragma unroll 1
        for (u32 first = 0; first < longest; first += UNROLL) {
            int rows[UNROLL];
            typename Panel<Real>::Loaded loaded[UNROLL];
#pragma unroll
            for (int k = 0; k < UNROLL; ++k)
                rows[k] = first + k < size ? __ldg(members + first + k) : 0;
#pragma unroll
            for (int k = 0; k < UNROLL; ++k) loaded[k] = panel.load(fit, rows[k]);
#pragma unroll
            for (int k = 0; k < UNROLL; ++k) {
                double error = own_residual.dot(fit, panel, loaded[k]);
#pragma unroll 1
                for (int step = 1; MANY_PANELS && step < panels; ++step) {
                    Panel<Real> other(fit, linear, query,
                                      index + step - (index + step < panels ? 0 : panels), member);
                    error += Coefficients(fit, other, residual)
                                 .dot(fit, other, other.load(fit, rows[k]));
                }
                error = group_sum<LEAF_LANES>(first + k < size ? error : 0.0);
                if (fit.weights) error *= __ldg(fit.weights + rows[k]);
#pragma unroll
                for (int part = 0; part < PANEL_PARTS; ++part)
                    if (part < PARTS)
                        gradient[part] =
                            fma(error, panel.value(fit, loaded[k], part), gradient[part]);
            }
        }

        double share = __shfl_sync(ALL_LANES, own_share, owner);
        int summary = __shfl_sync(ALL_LANES, own_leaf.summary, owner);
#pragma unroll
        for (int part = 0; part < PANEL_PARTS; ++part) {
            bool summarised = summary >= 0 && panel.element(part) < fit.width();
            gradient[part] =
                summarised ? summary_gradient(fit, query, summary, residual, panel.element(part))
                           : gradient[part] * share;
        }
#pragma unroll 1
        for (i64 which = query * out.count; which < (query + 1) * out.count; ++which) {
            Coefficients direction(fit, panel, out.directions + which * fit.width());
            double mean = 0;
#pragma unroll
            for (int part = 0; part < PANEL_PARTS; ++part)
                mean = fma(direction.of[part], gradient[part], mean);
            mean = group_sum<LEAF_LANES>(mean);
            if (member != 0 || first_tree + owner >= trees) continue;
            double& total = out.means[which * trees + first_tree + owner];
            total = index ? total + mean : mean;
        }
    }
}

extern "C" __global__ void __launch_bounds__(128) average_influences(LocalFit fit, Influences out) {
    int warps = ceil_div(fit.neighbourhoods.found_width, WARP),
        first_tree = warp_in_grid() % warps * WARP;
    i64 query = warp_in_grid() / warps;
    if (query >= fit.queries) return;
    for (int panel = 0; panel < (MANY_PANELS ? ceil_div(fit.width(), PANEL) : 1); ++panel) {
        if (!DOUBLES) add_panel(fit, fit.singles, out, query, first_tree, panel);
        else add_panel(fit, fit.doubles, out, query, first_tree, panel);
    }
}
