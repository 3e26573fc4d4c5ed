// What ipywidgets' text box cannot be told to do from Python. This runs once for each page.
if (!window.labkitReadouts) {
  window.labkitReadouts = true;
  const isReadout = (event) => event.target.matches?.(".lk-readout input");

  // A click selects the number, so that typing replaces it.
  document.addEventListener("click", (event) => isReadout(event) && event.target.select(), true);

  // The box keeps every key to itself. Send Ctrl+S on to the notebook, from outside the box.
  const passOnSave = (event) => {
    if (isReadout(event) && (event.ctrlKey || event.metaKey) && event.key === "s") {
      event.preventDefault();
      event.target.closest(".lk-panel").parentElement.dispatchEvent(new KeyboardEvent("keydown", event));
    }
  };
  document.addEventListener("keydown", passOnSave, true);
}
