"""The paper's environments, distortions, and wrappers that apply an undo map."""
