// The vectors v = (1, (linear, y) - origin) of local fits, read straight from the training rows.
//
// The kernels of local fits are compiled for each combination of these options that is used:
//   DOUBLES       the linear features are float64
//   PARTS         how many parts of a panel are in use: fewer than all only if v has one panel
//   MANY_PANELS   v is longer than a panel
#include "neighbours.cuh"
#include "outer.cuh"

struct LocalFit {
    Neighbourhoods neighbourhoods;
    Summaries summaries;
    const float* singles;  // the linear features, in one precision or the other
    const double* doubles;
    const double* y;
    const double* weights;
    const double* origins;
    i64 queries;
    int features;

    DEVICE int width() const { return features + 2; }

    // What is subtracted from element j of (0, linear, y, 0, 0, ...) to give that of v.
    DEVICE double origin(i64 query, int j) const {
        return j == 0 ? -1.0 : j < width() ? __ldg(origins + query * (features + 1) + j - 1) : 0.0;
    }

    // Element j of a summary's u.
    DEVICE double summary_mean(i64 query, int summary, int j) const {
        return j == 0         ? 1.0
               : j >= width() ? 0.0
                              : __ldg(summaries.means + i64(summary) * (features + 1) + j - 1) -
                                    origin(query, j);
    }

    // Cell (i, j) of a summary's S, for j <= i.
    DEVICE double scatter(int summary, int i, int j) const {
        i64 cells = width() * (width() - 1) / 2;
        return j ? __ldg(summaries.scatters + summary * cells + i * (i - 1) / 2 + j - 1) : 0.0;
    }
};

// A panel is PANEL consecutive elements of v. Eight lanes share it, with PANEL_PARTS elements each.
constexpr int PANEL_PARTS = 3, PANEL = PANEL_PARTS * OUTER_SIDE;

template <class Real>
struct Panel {
    struct Loaded {
        Real linear[PANEL_PARTS];
        double y;
    };

    const Real* linear;  // moved along to this lane's first element
    int first;
    double origins[PANEL_PARTS];

    DEVICE Panel(const LocalFit& fit, const Real* linear, i64 query, int panel, int member)
        : linear(linear + panel * PANEL + member - 1), first(panel * PANEL + member) {
#pragma unroll
        for (int part = 0; part < PANEL_PARTS; ++part)
            origins[part] = fit.origin(query, element(part));
    }

    DEVICE int element(int part) const { return first + part * OUTER_SIDE; }
    DEVICE bool is_linear(const LocalFit& fit, int part) const {
        return part < PARTS && u32(element(part) - 1) < u32(fit.features);
    }

    // Loading is apart from using, so that the loads of several rows are in flight together.
    DEVICE Loaded load(const LocalFit& fit, int row) const {
        Loaded loaded;
#pragma unroll
        for (int part = 0; part < PANEL_PARTS; ++part)
            loaded.linear[part] =
                is_linear(fit, part)
                    ? __ldg(table_row(linear, row, fit.features) + part * OUTER_SIDE)
                    : 0;
        loaded.y = __ldg(table_row(fit.y, row, 1));
        return loaded;
    }

    DEVICE double value(const LocalFit& fit, const Loaded& loaded, int part) const {
        return (element(part) == fit.features + 1 ? loaded.y : loaded.linear[part]) - origins[part];
    }
};
