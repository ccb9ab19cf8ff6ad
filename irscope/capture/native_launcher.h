/* The wrapper of launches.py, for a call that it has described before. In Python it adds 10% to a launch. */
enum { LAUNCH, TRACED, SIGNATURE_OF, TELLING, SIGNATURES }; /* the tuple that it is bound to */

static int mix_integer(uint64_t *hash, PyObject *number) {
    uint64_t value = PyLong_AsUnsignedLongLongMask(number);
    *hash = mix(*hash, value);
    return value != UINT64_MAX || !PyErr_Occurred();
}

static int mix_shape(uint64_t *hash, PyObject *tensor) {
    static PyObject *name;
    if (!name) name = PyUnicode_InternFromString("shape");
    PyObject *shape = PyObject_GetAttr(tensor, name);
    int valid = shape && PyTuple_Check(shape);
    for (Py_ssize_t axis = 0; valid && axis < PyTuple_GET_SIZE(shape); axis++)
        valid = mix_integer(hash, PyTuple_GET_ITEM(shape, axis));
    Py_XDECREF(shape);
    return valid;
}

/* `telling` has the positions of the integers, and the complements of those of the tensors. NULL is no key. */
static PyObject *call_key(PyObject *telling, PyObject *args) {
    uint64_t hash = 0;
    int valid = PyList_GET_SIZE(telling) > 0;
    for (Py_ssize_t index = 0; valid && index < PyList_GET_SIZE(telling); index++) {
        Py_ssize_t code = PyLong_AsSsize_t(PyList_GET_ITEM(telling, index)), at = code < 0 ? ~code : code;
        hash = mix(hash, (uint64_t)code | 1ull << 62); /* no size is that large, so shapes cannot run together */
        valid = at < PyTuple_GET_SIZE(args) && (code < 0 ? mix_shape : mix_integer)(&hash, PyTuple_GET_ITEM(args, at));
    }
    if (!valid) PyErr_Clear();
    return valid ? PyLong_FromUnsignedLongLong(hash) : NULL;
}

static PyObject *launch_marked(PyObject *parts, PyObject *args) {
    if (!watching) return PyObject_Call(PyTuple_GET_ITEM(parts, TRACED), args, NULL);
    PyObject *telling = PyTuple_GET_ITEM(parts, TELLING), *signatures = PyTuple_GET_ITEM(parts, SIGNATURES);
    PyObject *key = call_key(telling, args), *signature = key ? PyDict_GetItem(signatures, key) : NULL;
    Py_XINCREF(signature);
    Py_XDECREF(key);
    if (!signature) {
        if (!(signature = PyObject_CallOneArg(PyTuple_GET_ITEM(parts, SIGNATURE_OF), args))) return NULL;
        key = PyObject_IsTrue(signature) ? call_key(telling, args) : NULL; /* `telling` may have changed */
        if (key && PyDict_SetItem(signatures, key, signature) < 0) PyErr_Clear();
        Py_XDECREF(key);
    }
    marked_signature = PyLong_AsUnsignedLong(signature);
    Py_DECREF(signature);
    PyObject *result = PyObject_Call(PyTuple_GET_ITEM(parts, LAUNCH), args, NULL);
    marked_signature = 0;
    return result;
}

static PyObject *py_launcher(PyObject *self, PyObject *parts) {
    static PyMethodDef method = {"launch", launch_marked, METH_VARARGS};
    return PyCFunction_New(&method, parts);
}
