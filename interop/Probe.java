import ij.ImagePlus;
import ij.io.Opener;
import ij.measure.Calibration;
import java.awt.image.IndexColorModel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.Map;
import loci.common.DataTools;
import loci.common.DebugTools;
import loci.formats.FormatTools;
import loci.formats.ImageReader;
import loci.formats.MetadataTools;
import loci.formats.meta.IMetadata;
import ome.units.quantity.Length;

/**
 * Opens a label image in ImageJ or Bio-Formats, and writes its properties as key=value lines.
 *
 * <p>Usage: java Probe imagej|bioformats INPUT OUTPUT. The name and color are those of class 2. The
 * checksum is the sum of each pixel of the last plane times its flat index.
 */
public class Probe {
    public static void main(String[] arguments) throws Exception {
        String program = arguments[0];
        String inputPath = arguments[1];
        Map<String, Object> properties =
            program.equals("imagej") ? readWithImageJ(inputPath) : readWithBioFormats(inputPath);
        StringBuilder lines = new StringBuilder();
        properties.forEach((key, value) -> lines.append(key + "=" + value + "\n"));
        Files.writeString(Path.of(arguments[2]), lines);
        System.exit(0);
    }

    static Map<String, Object> readWithImageJ(String path) {
        ImagePlus image = new Opener().openImage(path);
        Calibration calibration = image.getCalibration();
        IndexColorModel colorModel = (IndexColorModel) image.getProcessor().getColorModel();

        Map<String, Object> properties = new LinkedHashMap<>();
        properties.put("shape", joinValues(
            image.getNFrames(), image.getNSlices(), image.getHeight(), image.getWidth()));
        properties.put("spacing", joinValues(
            calibration.pixelDepth, calibration.pixelHeight, calibration.pixelWidth));
        properties.put("unit", calibration.getUnit());
        properties.put("name", image.getStringProperty("class 2"));
        properties.put("color", String.format("#%06x", colorModel.getRGB(2) & 0xffffff));

        var plane = image.getStack().getProcessor(image.getStackSize());
        long checksum = 0;
        for (int index = 0; index < plane.getPixelCount(); index++) {
            checksum += (long) plane.getf(index) * index;
        }
        properties.put("checksum", checksum);
        return properties;
    }

    /** Uses the reader classes, because the command-line tools of Bio-Formats check for updates. */
    static Map<String, Object> readWithBioFormats(String path) throws Exception {
        DebugTools.setRootLevel("OFF");
        IMetadata metadata = MetadataTools.createOMEXMLMetadata();
        ImageReader reader = new ImageReader();
        reader.setMetadataStore(metadata);
        reader.setFlattenedResolutions(false);
        reader.setId(path);

        Map<String, Object> properties = new LinkedHashMap<>();
        properties.put("format", reader.getFormat());
        properties.put("shape", joinValues(
            reader.getSizeT(), reader.getSizeZ(), reader.getSizeY(), reader.getSizeX()));
        properties.put("levels", reader.getResolutionCount());
        Length width = metadata.getPixelsPhysicalSizeX(0);
        properties.put(
            "width", width == null ? null : joinValues(width.value(), width.unit().getSymbol()));
        if (reader.getFormat().equals("OME-TIFF")) {
            for (var pair : metadata.getMapAnnotationValue(0)) {
                if (pair.getName().equals("class 2")) properties.put("name", pair.getValue());
            }
        }

        byte[] plane = reader.openBytes(reader.getImageCount() - 1);
        int pixelBytes = FormatTools.getBytesPerPixel(reader.getPixelType());
        boolean isLittleEndian = reader.isLittleEndian();
        long checksum = 0;
        for (int index = 0; index < plane.length / pixelBytes; index++) {
            long value = DataTools.bytesToLong(plane, index * pixelBytes, pixelBytes, isLittleEndian);
            checksum += value * index;
        }
        properties.put("checksum", checksum);
        return properties;
    }

    static String joinValues(Object... values) {
        return String.join(" ", Arrays.stream(values).map(String::valueOf).toList());
    }
}
