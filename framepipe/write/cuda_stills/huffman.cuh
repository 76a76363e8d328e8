// A Huffman code for deflate, made by a thread for each symbol.

constexpr u32 MOST_SYMBOLS = 288, LONGEST_CODE = 15;

struct Tree {
  u32 weights[2 * MOST_SYMBOLS];  // the leaves, lightest first, then the inner nodes as they are made
  u16 parents[2 * MOST_SYMBOLS];
};

// Nodes are made in order of weight, so the lightest is at the front of the leaves or of the inner nodes.
__device__ inline void grow(Tree& tree, u32 leaves) {
  u32 leaf = 0, inner = leaves;
  for (u32 node = leaves; node < 2 * leaves - 1; ++node) {
    u32 weight = 0;
    for (int child = 0; child < 2; ++child) {
      const bool is_leaf = leaf < leaves && (inner == node || tree.weights[leaf] <= tree.weights[inner]);
      const u32 lightest = is_leaf ? leaf++ : inner++;
      weight += tree.weights[lightest], tree.parents[lightest] = node;
    }
    tree.weights[node] = weight;
  }
}

// Replaces each symbol's count by its code << 4 | the code's length, at most `limit`. Two or more must occur.
__device__ inline void make_code(Tree& tree, u32* table, u32 symbols, u32 limit) {
  const u32 symbol = threadIdx.x;
  __syncthreads();
  const u32 count = symbol < symbols ? table[symbol] : 0;
  const u32 leaves = __syncthreads_count(count);
  u32 rank = 0, length = 0;
  if (count)
    for (u32 other = 0; other < symbols; ++other)
      rank += table[other] && table[other] < count + (other < symbol);
  // A tree that is too deep is grown again, with its rarest symbols counted as commoner.
  u32 least = 1;
  do {
    if (count) tree.weights[rank] = max(count, least);
    __syncthreads();
    if (symbol == 0) grow(tree, leaves);
    __syncthreads();
    length = 0, least *= 2;
    if (count)
      for (u32 node = rank; node < 2 * leaves - 2; node = tree.parents[node]) ++length;
  } while (__syncthreads_or(length > limit));

  if (symbol < symbols) table[symbol] = length;
  __syncthreads();
  u32 taken = 0;  // the share of all codes that goes to shorter ones, and to equal ones of earlier symbols
  if (count)
    for (u32 other = 0; other < symbols; ++other)
      if (table[other] && table[other] < length + (other < symbol)) taken += 1u << (LONGEST_CODE - table[other]);
  __syncthreads();
  if (count) table[symbol] = __brev(taken) >> (32 - LONGEST_CODE) << 4 | length;
  __syncthreads();
}
