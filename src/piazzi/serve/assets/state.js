// What the server has made of the document. None of it is the user's work, so none of it is kept.

export const state = {
  table: null, // The server's description of the data, with the `source` and `reading` that it was read from.
  fit: null,
  spelt: null, // A model as it was asked for, and its `text` in full.
  picture: null,
  stale: false, // The fit on show is of an earlier document, since the present one was refused or stopped.
  trial: null, // The picture at the sliders' values.
};
