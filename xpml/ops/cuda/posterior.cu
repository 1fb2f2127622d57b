// One thread for each row, which is a column of `log_joint` (k, n).
extern "C" __global__ void posterior(
    const double* log_joint, double* responsibilities, double* log_densities, Int n, Int k,
    double min_exponent
) {
    EACH_IN_GRID(row, n) {
        double largest = -INFINITE;
        for (Int at = row; at < k * n; at += n) largest = fmax(largest, log_joint[at]);
        double total = 0;
        for (Int at = row; at < k * n; at += n) {
            const double exponent = log_joint[at] - largest;
            const double power = exponent > min_exponent ? exp(exponent) : 0;
            responsibilities[at] = power;
            total += power;
        }
        const double inverse = 1 / total;
        for (Int at = row; at < k * n; at += n) responsibilities[at] *= inverse;
        log_densities[row] = largest + log(total);
    }
}
