// 512 x 512 x 512. Each lane has 4 rows of 32 columns, and takes 8 steps of K a trip.
void main() {
    int row = int(gl_WorkGroupID.x * 8 + gl_SubgroupInvocationID) * 4, block = int(gl_WorkGroupID.y);
    float sum[4][32];
    EACH(m, 4) EACH(n, 32) sum[m][n] = 0.0;
    for (int k = 0; k < 64; k++) {
        vec4 a[4][2];
        EACH(m, 4) EACH(h, 2) a[m][h] = texelFetch(x, (row + m) * 128 + k * 2 + h);
        int first = (block * 64 + k) * 64;
        FETCH(first, 64)
        EACH(n, 32) EACH(h, 2) {
            vec4 b = WEIGHT(first, n * 2 + h);
            EACH(s, 4) EACH(m, 4) sum[m][n] = fma(a[m][h][s], b[s], sum[m][n]);
        }
    }
    EACH(m, 4) EACH(n, 4) y[(row + m) * 64 + block * 4 + n] = EIGHT(sum[m], n * 8);
}
