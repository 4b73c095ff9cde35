name: napari-pixelpeaks
display_name: PixelPeaks
categories: ["Segmentation", "Image Processing", "Measurement", "IO", "Dataset"]
contributions:
  commands:
    - id: napari-pixelpeaks.segment
      title: Segment
      python_name: napari_pixelpeaks.gui.widget:SegmentWidget
    - id: napari-pixelpeaks.read
      title: Open lazily with PixelPeaks
      python_name: napari_pixelpeaks.gui.reader:get_reader
    - id: napari-pixelpeaks.write_labels
      title: Save labels with PixelPeaks
      python_name: napari_pixelpeaks.gui.writer:write_labels
    - id: napari-pixelpeaks.sample_tissue
      title: Stained tissue (RGB)
      python_name: napari_pixelpeaks.gui.reader:load_tissue_sample
    - id: napari-pixelpeaks.sample_cells
      title: Cell in saline (phase)
      python_name: napari_pixelpeaks.gui.reader:load_cells_sample
    - id: napari-pixelpeaks.sample_landscape
      title: Satellite scene (6 bands, generated)
      python_name: napari_pixelpeaks.gui.reader:load_landscape_sample
    - id: napari-pixelpeaks.sample_mondrian
      title: Mondrian rectangles (generated)
      python_name: napari_pixelpeaks.gui.reader:load_mondrian_sample
    - id: napari-pixelpeaks.sample_huge
      title: 10-gigapixel landscape (generated)
      python_name: napari_pixelpeaks.gui.reader:load_huge_sample
  widgets:
    - command: napari-pixelpeaks.segment
      display_name: Segment
  menus:
    napari/layers/segment:
      - command: napari-pixelpeaks.segment
  readers:
    - command: napari-pixelpeaks.read
      accepts_directories: true
      filename_patterns: [
        "*.tif", "*.tiff", "*.btf", "*.tf8", "*.svs", "*.qptiff", "*.ndpi", "*.scn", "*.bif",
        "*.lsm", "*.jp2", "*.vrt", "*.png", "*.jpg", "*.jpeg", "*.bsq", "*.bil", "*.bip", "*.img",
        "*.gtif", "*.nc", "*.nc4", "*.hdr", "*.zarr", "*.npy", "*.czi", "*.nd2", "*.lif", "*.mrc",
        "*.mrcs", "*.rec", "*.st", "*.nii", "*.nii.gz", "*.ims", "*.h5", "*.hdf5", "*.hspy",
        "*.txt", "*.tsv", "*.ome", "*.zip", "*.ozx", "*.tar",
      ]
  writers:
    - command: napari-pixelpeaks.write_labels
      display_name: Labels with georeferencing and classes
      layer_types: ["labels"]
      filename_extensions: [".tif", ".tiff", ".ome.tif", ".ome.tiff", ".zarr", ".ome.zarr", ".png"]
  sample_data:
    - key: tissue
      display_name: Stained tissue (RGB)
      command: napari-pixelpeaks.sample_tissue
    - key: cells
      display_name: Cell in saline (phase)
      command: napari-pixelpeaks.sample_cells
    - key: landscape
      display_name: Satellite scene (6 bands, generated)
      command: napari-pixelpeaks.sample_landscape
    - key: mondrian
      display_name: Mondrian rectangles (generated)
      command: napari-pixelpeaks.sample_mondrian
    - key: huge
      display_name: 10-gigapixel landscape (generated)
      command: napari-pixelpeaks.sample_huge
