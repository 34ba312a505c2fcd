"""Bounds on what a file may ask for. They lie well above real use."""

LAYERS = 20_000
NODES = 10 * LAYERS  # In a file. Shape arithmetic takes many nodes and makes no layer.
RANK = 8
TENSOR_BYTES = 2**31 - 1  # Offsets within a tensor then fit a 32-bit board's integers.
EXTENT = 2**20  # A window, stride, padding or dilation.
TABLE_ENTRIES = 2**24  # The taps of one resize, pad or mean pooling along one axis.
HEADER_BYTES = 32 * 2**20
NESTING = 64
IMAGE_PIXELS = 2**27
LIST_BYTES = 2**27  # A file of labels or of class names.
CLASS_NAMES = 2**18  # In a label file within a model.

# Documents. Parsing takes far more memory than the text does, so what they hold is bounded too.
DOCUMENT_BYTES = 2**23
JSON_VALUES = 2**18  # Counted by commas and opening brackets.
HEADER_VALUES = 2**21  # The same, in the header of a .timlcy or .safetensors file.
XML_MARKS = 2**18  # Tags and attributes.
TOKENS = 2**17  # Words and punctuation marks, in YAML or a Python literal.
PROTOTXT_TOKENS = 2**20

# A labelling tool's JSON or XML for a whole data set, which is read one entry at a time.
EXPORT_BYTES = 2**30
ENTRY_BYTES = 2**25  # LabelMe embeds the photo.
ENTRY_VALUES = 2**20

# `watch` and `serve`.
SNAPSHOT_BYTES = 256 * 2**20  # All of one folder's.
UPLOAD_BYTES = 16 * 2**20
UPLOAD_PIXELS = 2**24  # As decoded. A JPEG is decoded at down to an eighth of its sides.
PAGE_CLASSES, PAGE_EXAMPLES = 100, 5000
PAGE_CONNECTIONS = 64
