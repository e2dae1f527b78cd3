import ij.*;
import ij.io.*;
import ij.measure.Calibration;
import ij.process.*;
import java.io.*;
import java.util.*;

/** Opens each file in ImageJ, and saves what it sees beside it: FILE.seen (key=value) and FILE.voxels. */
public class ImageJProbe {
    public static void main(String[] paths) throws IOException {
        for (String path : paths) {
            ByteArrayOutputStream log = new ByteArrayOutputStream();
            System.setOut(new PrintStream(log)); // without a window, ImageJ prints its messages
            try (PrintWriter seen = new PrintWriter(path + ".seen", "UTF-8")) {
                try {
                    ImagePlus image = new Opener().openImage(path);
                    if (image != null) {
                        describe(image, seen);
                        saveVoxels(image, path + ".voxels");
                    }
                } catch (RuntimeException error) {
                    System.out.print(error);
                }
                seen.println("log=" + log.toString().replaceAll("\\s+", " ").trim());
            }
        }
        System.exit(0);
    }

    static void describe(ImagePlus image, PrintWriter seen) {
        Calibration c = image.getCalibration();
        seen.printf("tzc=%s %s %s%n", image.getNFrames(), image.getNSlices(), image.getNChannels());
        seen.printf("X=%s %s%nY=%s %s%n", c.pixelWidth, c.getXUnit(), c.pixelHeight, c.getYUnit());
        seen.printf("Z=%s %s%nT=%s %s%n", c.pixelDepth, c.getZUnit(), c.frameInterval, c.getTimeUnit());
        seen.printf("origin=%s %s %s%n", c.getZ(0), c.getY(0), c.getX(0));
        seen.printf("unit=%s%nlabel=%s%n", c.getValueUnit(), image.getStack().getShortSliceLabel(1));
        StringJoiner colours = new StringJoiner(" ");
        for (LUT lut : image.getLuts()) colours.add(String.format("%06X", lut.getRGB(255) & 0xFFFFFF));
        seen.println("colours=" + colours);
        // After the LUTs, since asking for those makes a composite image set its ranges.
        double black = c.getCValue(image.getDisplayRangeMin()), white = c.getCValue(image.getDisplayRangeMax());
        seen.println("display=" + black + " " + white);
    }

    /** Calibrated values as big-endian floats, plane by plane. Each colour of an RGB image is a plane. */
    static void saveVoxels(ImagePlus image, String path) throws IOException {
        try (DataOutputStream out = new DataOutputStream(new BufferedOutputStream(new FileOutputStream(path)))) {
            for (int n = 1; n <= image.getStackSize(); n++) {
                ImageProcessor plane = image.getStack().getProcessor(n);
                for (int colour = 0; colour < plane.getNChannels(); colour++)
                    for (float value : (float[]) plane.toFloat(colour, null).getPixels())
                        out.writeFloat((float) image.getCalibration().getCValue(value));
            }
        }
    }
}
