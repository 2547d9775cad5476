/* Stands in for the objects that Microsoft's linker would add to a DLL from its own libraries. */

/* The linker sorts the parts of a section by the text after `$`, so each pair of these encloses
   what Rust puts there: thread-local data, the callbacks that destroy it, and constructors. */
typedef void (*function)(void);
__attribute__((section(".tls"))) char _tls_start;
__attribute__((section(".tls$ZZZ"))) char _tls_end;
__attribute__((section(".CRT$XLA"))) const function before_callbacks = 0;
__attribute__((section(".CRT$XLZ"))) const function after_callbacks = 0;
__attribute__((section(".CRT$XCA"))) const function before_constructors = 0;
__attribute__((section(".CRT$XCZ"))) const function after_constructors = 0;

/* The loader finds thread-local storage through an IMAGE_TLS_DIRECTORY64 of this name. */
unsigned _tls_index;
const struct {
  const char *start, *end;
  unsigned *index;
  const function *callbacks;
  unsigned size_of_zero_fill, characteristics;
} _tls_used = {
    .start = &_tls_start,
    .end = &_tls_end,
    .index = &_tls_index,
    .callbacks = &before_callbacks + 1,
};

int _DllMainCRTStartup(void *module, unsigned reason, void *reserved) {
  enum { DLL_PROCESS_ATTACH = 1 };
  if (reason == DLL_PROCESS_ATTACH) {
    for (const function *next = &before_constructors; next != &after_constructors; next++) {
      if (*next) (*next)();
    }
  }
  return 1;
}

/* Code with floats refers to the first of these, and a panic to the second. Neither is read. */
int _fltused;
void *type_info_vftable __asm__("\"??_7type_info@@6B@\"");

/* A function with a large frame calls this to touch its pages in order. libgcc has the same. */
__asm__(
    ".text\n"
    ".globl __chkstk\n"
    "__chkstk: jmp ___chkstk_ms\n");
