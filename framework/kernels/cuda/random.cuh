// Dropout's random numbers, which depend only on a key and a place.
#pragma once

#include "common.cuh"

// Threefry-2x32-20 (Salmon et al., 2011). The low word of each pair comes first.
__device__ inline Bits threefry(Bits key, Bits counter) {
  const unsigned low = unsigned(key), high = unsigned(key >> 32);
  const unsigned keys[3] = {low, high, low ^ high ^ 0x1BD11BDA};
  const int rotations[2][4] = {{17, 29, 16, 24}, {13, 15, 26, 6}};
  unsigned a = unsigned(counter) + low, b = unsigned(counter >> 32) + high;
#pragma unroll
  for (int block = 1; block <= 5; ++block) {
#pragma unroll
    for (int round = 0; round < 4; ++round) {
      const int bits = rotations[block % 2][round];
      a += b;
      b = (b << bits | b >> (32 - bits)) ^ a;
    }
    a += keys[block % 3];
    b += keys[(block + 1) % 3] + block;
  }
  return Bits(b) << 32 | a;
}

// The random word of the element at this place among `count`.
__device__ inline unsigned draw(Bits key, Index place, Index count) {
  const Index half = (count + 1) / 2;
  const Bits words = threefry(key, place < half ? place : place - half);
  return unsigned(place < half ? words : words >> 32);
}
