"""What several features' charts share: the style, the marks, the controls and the renderer."""
