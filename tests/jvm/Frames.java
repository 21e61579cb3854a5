import org.apache.spark.sql.SparkSession;

public class Frames {
    public static void main(String[] args) {
        SparkSession spark = SparkSession.builder().master("local[*]").appName("frames").getOrCreate();
        long sum = spark.range(Long.parseLong(args[0])).selectExpr("sum(id)").first().getLong(0);
        System.out.println(sum + " " + spark.conf().get("spark.dataproc.lightningEngine.runtime"));
        spark.stop();
    }
}
