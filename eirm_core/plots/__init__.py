"""Charts and reports. They are plain SVG and HTML from templates: quick to make, light, and free of scripts."""
