// Levenshtein distance from one query to many words of uneven length, with a private row.
#define LONGEST 32

__kernel void edit_distance(const int n, const int query_length, __constant char *query,
                            __global const char *words, __global const int *lengths,
                            __global int *distances)
{
    int id = get_global_id(0);
    if (id >= n)
        return;
    __global const char *word = words + id * LONGEST;
    int row[LONGEST + 1];
    for (int j = 0; j <= query_length; j++)
        row[j] = j;
    for (int i = 1; i <= lengths[id]; i++) {
        char letter = word[i - 1];
        int diagonal = row[0];
        row[0] = i;
        for (int j = 1; j <= query_length; j++) {
            int replaced = diagonal + (letter != query[j - 1]);
            diagonal = row[j];
            row[j] = min(replaced, min(row[j], row[j - 1]) + 1);
        }
    }
    distances[id] = row[query_length];
}
