#version 450
// Counts how many of the wanted trips a loop really makes: some drivers silently stop early.
layout(local_size_x = 1) in;
layout(binding = 0) buffer Words { uint wanted; uint made; uint state; };

void main() {
    uint limit = wanted;
    uint trips = 0u;
    uint x = state;
    // An xorshift never turns a non-zero state to zero, but no compiler knows, so none can fold the loop.
    while (trips < limit && x != 0u) {
        x ^= x << 13;
        x ^= x >> 17;
        x ^= x << 5;
        trips++;
    }
    made = trips;
    state = x;
}
