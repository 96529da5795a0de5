# build.py adds the navigation, and runs this in build/site.
site_name: tfx
docs_dir: pages
site_dir: html
extra_css: [style.css]
theme:
  name: material
  font: false  # The site loads nothing from elsewhere.
  features: [navigation.tabs, toc.integrate, navigation.footer, content.code.copy, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: black}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: black}
plugins:
  - search: {separator: '[\s\-,:!=\[\]()<>"`/]+'}
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn}
