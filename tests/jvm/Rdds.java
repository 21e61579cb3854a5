import java.util.List;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;

public class Rdds {
    public static void main(String[] args) {
        try (JavaSparkContext context = new JavaSparkContext(new SparkConf().setAppName("rdds"))) {
            System.out.println("sum " + context.parallelize(List.of(1, 2, 3)).reduce(Integer::sum));
        }
    }
}
