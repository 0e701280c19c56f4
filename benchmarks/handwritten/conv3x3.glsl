// 64 to 64 channels at 56 x 56, in blocks of 8 channels. Each lane has 7 adjacent pixels of 16 channels.
void main() {
    int row = int(gl_WorkGroupID.x), column = int(gl_SubgroupInvocationID) * 7, block = int(gl_WorkGroupID.y);
    float sum[7][16];
    EACH(m, 7) EACH(n, 16) sum[m][n] = 0.0;
    for (int i = max(1 - row, 0); i < min(57 - row, 3); i++) {
        for (int c = 0; c < 16; c++) {
            int line = ((c >> 1) * 56 + row + i - 1) * 112 + (c & 1);
            vec4 a[9];
            EACH(m, 9) a[m] = texelFetch(x, line + clamp(column + m - 1, 0, 55) * 2);
            a[0] = mix(a[0], vec4(0), bvec4(column == 0));
            a[8] = mix(a[8], vec4(0), bvec4(column == 49));
            int first = ((block * 3 + i) * 16 + c) * 48;
            FETCH(first, 48)
            EACH(n, 16) EACH(j, 3) {
                vec4 b = WEIGHT(first, n * 3 + j);
                EACH(s, 4) EACH(m, 7) sum[m][n] = fma(a[m + j][s], b[s], sum[m][n]);
            }
        }
    }
    EACH(m, 7) EACH(n, 2) y[((block * 2 + n) * 56 + row) * 56 + column + m] = EIGHT(sum[m], n * 8);
}
