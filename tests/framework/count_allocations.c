// Preloaded into a process, it counts the calls that ask for memory.
#include <stdatomic.h>
#include <stddef.h>

void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* old, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

static atomic_long calls;

long allocations(void) { return calls; }
void* malloc(size_t size) { return ++calls, __libc_malloc(size); }
void* calloc(size_t count, size_t size) { return ++calls, __libc_calloc(count, size); }
void* realloc(void* old, size_t size) { return ++calls, __libc_realloc(old, size); }
void* memalign(size_t alignment, size_t size) { return ++calls, __libc_memalign(alignment, size); }
void* aligned_alloc(size_t alignment, size_t size) { return memalign(alignment, size); }
int posix_memalign(void** out, size_t alignment, size_t size) { return (*out = memalign(alignment, size)) ? 0 : 12; }
