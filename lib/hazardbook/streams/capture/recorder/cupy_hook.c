// The two methods of the hook on CuPy's pool that are called for every array, as Python functions
// that are written in C. Through Python and ctypes each call takes twice as long.

typedef void* PyObject;

PyObject PyCFunction_NewEx(const void* method, PyObject self, PyObject module);
PyObject PyDict_GetItemString(PyObject dictionary, const char* key);
unsigned long long PyLong_AsUnsignedLongLong(PyObject number);
PyObject PyErr_Occurred(void);
PyObject Py_BuildValue(const char* format, ...);

static PyObject hear_cupys_block(PyObject kind, PyObject unused, PyObject keywords) {
  const Word address = PyLong_AsUnsignedLongLong(PyDict_GetItemString(keywords, "mem_ptr")),
             size = PyLong_AsUnsignedLongLong(PyDict_GetItemString(keywords, "mem_size"));
  if (PyErr_Occurred()) return NULL;
  if (address) pool_block(PyLong_AsUnsignedLongLong(kind), address, size, 0);
  return Py_BuildValue("");
}

// A function that takes CuPy's keywords, and gives `pool_block` this kind of record.
EXPORT PyObject cupy_method(PyObject kind) {
  enum { TAKES_KEYWORDS = 3 };
  static const struct {
    const char* name;
    void* function;
    int flags;
    const char* docstring;
  } METHOD = {"hear_cupys_block", hear_cupys_block, TAKES_KEYWORDS};
  return PyCFunction_NewEx(&METHOD, kind, NULL);
}
