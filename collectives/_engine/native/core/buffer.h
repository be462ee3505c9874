/* The memory that an operation reads or fills, and the type header that travels with it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* An input that lies in several places, such as a pickle and its arrays. */
struct pieces {
    char *joined; /* a copy of the last chunk that lay across an edge */
    uint64_t joined_from, joined_bytes;
    size_t cursor; /* the piece that was last read */
    size_t count;
    struct piece {
        const char *data;
        uint64_t start, end;
    } items[];
};

struct buffer {
    char *data; /* NULL until the engine allocates it, and if there are pieces */
    uint64_t size;
    struct pieces *pieces;
    char *type_header; /* to send, or that an arrival must start with; afterwards that of the arrival */
    uint16_t type_header_bytes;
    bool owns_data;
    bool at_most; /* it takes less than its size too */
    char short_type_header[44];
};

/* Room for a new type header. NULL if there is no memory. */
char *buffer_new_type_header(struct buffer *buffer, size_t type_header_bytes);

enum fit { FITS, BUFFER_MISMATCH, NO_ROOM_FOR_TYPE_HEADER };
/* Checks an arrival against what the buffer expects, and keeps its type header and size. */
enum fit buffer_accept(struct buffer *buffer, const char *type_header, size_t type_header_bytes, uint64_t size);

/* Those bytes of an input, in one place until the next call. NULL if there is no memory. */
const char *buffer_chunk(struct buffer *buffer, uint64_t from, uint64_t bytes);
void buffer_copy_out(struct buffer *buffer, char *target, uint64_t from, uint64_t bytes);
void buffer_free(struct buffer *buffer);
