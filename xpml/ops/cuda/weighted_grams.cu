// One thread for each patch of a machine's lower triangle, on one part of the rows. Neighbouring
// threads read the same row, so they skip it together, and its entries come from the cache.
// `curvatures` is (all machines, n), and `out` is (n_parts, machines, d + 1, d + 1).
// `origin` may be null.
extern "C" __global__ void weighted_grams(
    const void* rows, Int row_bytes, const double* origin, const double* curvatures,
    const Int* chosen, double* out, Int n, Int d, Int machines, Int n_parts
) {
    const int PATCH = 4;  // the launcher's too
    const Floats X = {rows, row_bytes};
    const Int width = d + 1;
    const Int side = parts(width, PATCH);
    const Int n_patches = side * (side + 1) / 2;
    EACH_IN_GRID(task, n_parts * machines * n_patches) {
        const Int matrix = task / n_patches;
        const Part part(n, matrix / machines, n_parts);
        const double* weights = curvatures + chosen[matrix % machines] * n;
        Int down = 0, across = task % n_patches;
        while (across > down) across -= ++down;
        const Int top = down * PATCH, left = across * PATCH;

        double top_origin[PATCH], left_origin[PATCH], sums[PATCH][PATCH] = {};
        for (int a = 0; a < PATCH; a++) {
            top_origin[a] = origin && top + a < d ? origin[top + a] : 0.0;
            left_origin[a] = origin && left + a < d ? origin[left + a] : 0.0;
        }
        for (Int row = part.begin; row < part.end; row++) {
            const double weight = weights[row];
            if (!(weight > 0)) continue;
            double weighted[PATCH], plain[PATCH];
            for (int a = 0; a < PATCH; a++) {
                weighted[a] = weight * (top + a < d ? X[row * d + top + a] - top_origin[a] : 1.0);
                plain[a] = left + a < d ? X[row * d + left + a] - left_origin[a] : 1.0;
            }
            for (int a = 0; a < PATCH; a++) {
                for (int b = 0; b < PATCH; b++) sums[a][b] = fma(weighted[a], plain[b], sums[a][b]);
            }
        }

        double* gram = out + matrix * width * width;
        for (int a = 0; a < PATCH; a++) {
            for (int b = 0; b < PATCH; b++) {
                const Int i = top + a, j = left + b;
                if (i < width && j <= i) gram[i * width + j] = gram[j * width + i] = sums[a][b];
            }
        }
    }
}
