#include "buffer.h"

#include <stdlib.h>
#include <string.h>

#include "../kernels/copy.h"
#include "../transport/frame.h"

static void free_type_header(struct buffer *buffer)
{
    if (buffer->type_header_bytes > sizeof buffer->short_type_header)
        free(buffer->type_header);
    buffer->type_header_bytes = 0;
}

char *buffer_new_type_header(struct buffer *buffer, size_t type_header_bytes)
{
    free_type_header(buffer);
    buffer->type_header =
        type_header_bytes > sizeof buffer->short_type_header ? malloc(type_header_bytes) : buffer->short_type_header;
    buffer->type_header_bytes = buffer->type_header ? type_header_bytes : 0;
    return buffer->type_header;
}

enum fit buffer_accept(struct buffer *buffer, const char *type_header, size_t type_header_bytes, uint64_t size)
{
    size_t expected = buffer->type_header_bytes;
    bool fits = expected <= type_header_bytes && (!expected || !memcmp(buffer->type_header, type_header, expected));
    if (!fits || expected != type_header_bytes) {
        if (!buffer_new_type_header(buffer, type_header_bytes))
            return NO_ROOM_FOR_TYPE_HEADER;
        copy_bytes(buffer->type_header, type_header, type_header_bytes);
    }
    fits &= !buffer->data || size == buffer->size || (buffer->at_most && size < buffer->size);
    buffer->size = size;
    return fits ? FITS : BUFFER_MISMATCH;
}

static const struct piece *piece_at(struct pieces *pieces, uint64_t position)
{
    while (position < pieces->items[pieces->cursor].start)
        pieces->cursor--;
    while (position >= pieces->items[pieces->cursor].end && pieces->cursor + 1 < pieces->count)
        pieces->cursor++;
    return &pieces->items[pieces->cursor];
}

void buffer_copy_out(struct buffer *buffer, char *target, uint64_t from, uint64_t bytes)
{
    if (!buffer->pieces) {
        copy_bytes(target, buffer->data + from, bytes);
        return;
    }
    for (uint64_t at = from, length; at < from + bytes; at += length) {
        const struct piece *piece = piece_at(buffer->pieces, at);
        length = smaller(piece->end, from + bytes) - at;
        copy_bytes(target + (at - from), piece->data + (at - piece->start), length);
    }
}

const char *buffer_chunk(struct buffer *buffer, uint64_t from, uint64_t bytes)
{
    struct pieces *pieces = buffer->pieces;
    if (!pieces)
        return buffer->data + from;
    const struct piece *piece = piece_at(pieces, from);
    if (from + bytes <= piece->end)
        return piece->data + (from - piece->start);
    if (!pieces->joined || pieces->joined_from != from || pieces->joined_bytes != bytes) {
        if (bytes > pieces->joined_bytes || !pieces->joined) {
            free(pieces->joined);
            if (!(pieces->joined = malloc(bytes)))
                return NULL;
        }
        buffer_copy_out(buffer, pieces->joined, from, bytes);
        pieces->joined_from = from;
        pieces->joined_bytes = bytes;
    }
    return pieces->joined;
}

void buffer_free(struct buffer *buffer)
{
    if (buffer->owns_data)
        free(buffer->data);
    if (buffer->pieces) {
        free(buffer->pieces->joined);
        free(buffer->pieces);
    }
    free_type_header(buffer);
    buffer->data = NULL;
    buffer->pieces = NULL;
    buffer->owns_data = false;
}
